//go:build amd64 || arm64

package mrcache

import (
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestMappingPolicies(t *testing.T) {
	for policy, want := range map[MappingPolicy]Stats{
		Uncached:       {Misses: 3, Uncacheable: 3},
		Watched:        {Entries: 1, Bytes: int64(page), Hits: 1, Misses: 2, Invalidations: 1},
		WatchedOrdered: {Entries: 1, Bytes: int64(page), Hits: 1, Misses: 2, Invalidations: 1},
		Manual:         {Entries: 1, Bytes: int64(page), Hits: 2, Misses: 1},
	} {
		c, buf := openCache(t, new(fakePD), Config{Mappings: policy}), mapPages(t, 1)
		use(t, c, buf)
		use(t, c, buf)
		require.NoError(t, replace(buf))
		use(t, c, buf)
		assert.Equal(t, want, c.Stats(), "policy %d", policy)
	}
}

func TestUnwatchableMemoryIsNotCached(t *testing.T) {
	fd, err := unix.Open("/proc/self/exe", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	buf, err := unix.Mmap(fd, 0, page, unix.PROT_READ, unix.MAP_SHARED)
	require.NoError(t, err)
	c := openCache(t, new(fakePD), Config{Mappings: Watched})
	assert.Equal(t, 1, use(t, c, buf).closes)
	require.NoError(t, unix.Munmap(buf))
	require.NoError(t, unix.Close(fd))
}

func TestUnmappedPagesAreUnpinnedUnasked(t *testing.T) {
	pd, buf := new(fakePD), mapPages(t, 1)
	use(t, openCache(t, pd, Config{Mappings: Watched}), buf)
	require.NotZero(t, pd.pinnedBytes())
	require.NoError(t, replace(buf))
	assert.Eventually(t, func() bool { return pd.pinnedBytes() == 0 }, time.Minute, time.Millisecond)
}

func TestEvictionEndsTheWatch(t *testing.T) {
	c, buf := openCache(t, new(fakePD), Config{Mappings: Watched, MaxEntries: 1}), mapPages(t, 1)
	use(t, c, buf)
	require.True(t, kernelWatches(t, buf))
	use(t, c, make([]byte, 8))
	assert.False(t, kernelWatches(t, buf))
}

func TestDiscardedMemoryIsNotCachedUntilVouchedFor(t *testing.T) {
	c, buf := openCache(t, new(fakePD), Config{Mappings: Watched}), mapPages(t, 1)
	for _, vouch := range []func(){
		func() { c.Invalidate(buf) },
		func() { require.NoError(t, replace(buf)) },
	} {
		use(t, c, buf)
		require.NoError(t, unix.Madvise(buf, unix.MADV_DONTNEED))
		assert.NotSame(t, use(t, c, buf), use(t, c, buf))
		vouch()
		assert.Same(t, use(t, c, buf), use(t, c, buf))
	}
}

func TestUnmapDuringRegistration(t *testing.T) {
	pd, buf := new(fakePD), mapPages(t, 1)
	c := openCache(t, pd, Config{Mappings: Watched})
	pd.onRegister = func(mr *fakeMR) error { return replace(mr.buf) }
	assert.NotSame(t, use(t, c, buf), use(t, c, buf))
}

// Goroutines get each other's addresses, at times before munmap has returned.
func TestRacingMappingsAreNeverStale(t *testing.T) {
	c := openCache(t, new(fakePD), Config{Mappings: Watched})
	var wg sync.WaitGroup
	for worker := range byte(4) {
		wg.Go(func() {
			for round := range 1000 {
				p, err := unix.MmapPtr(-1, 0, nil, uintptr(page), readWrite, anonymous)
				if !assert.NoError(t, err) {
					return
				}
				buf := unsafe.Slice((*byte)(p), page)
				buf[0] = byte(round)<<2 | worker
				r, err := c.Acquire(buf, 0)
				if !assert.NoError(t, err) || !assert.Equal(t, buf[0], mrOf(r).contents) {
					return
				}
				r.Release()
				assert.NoError(t, unix.MunmapPtr(p, uintptr(page)))
			}
		})
	}
	wg.Wait()
}
