package mrcache

import (
	"runtime"
	"testing"
	"testing/synctest"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
)

// slowMR is a registration that ends when its channel is closed.
type slowMR chan struct{}

func (mr slowMR) Close() error { <-mr; return nil }

// An entry that another goroutine has evicted still has its key for a while.
func TestInvalidateAwaitsAnEvictionUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mr, evicted, other := make(slowMR), make([]byte, 8), make([]byte, 8)
		c, err := newCache(Config{MaxEntries: 1}, func([]byte, uverbs.Access) (registration, error) {
			return registration{Closer: mr}, nil
		})
		require.NoError(t, err)
		use(t, c, evicted)
		go func() {
			region, err := c.Acquire(other, 0)
			assert.NoError(t, err)
			region.Release()
		}()
		synctest.Wait()
		c.Invalidate(make([]byte, 8)) // other memory does not wait

		returned := make(chan struct{}, 1)
		go func() {
			c.Invalidate(evicted)
			returned <- struct{}{}
		}()
		synctest.Wait()
		assert.Empty(t, returned)
		close(mr)
		synctest.Wait()
		assert.Len(t, returned, 1)
		require.NoError(t, c.Close())
	})
}

func TestInvalidatedEntryEndsWithItsLastRelease(t *testing.T) {
	c, buf := openCache(t, new(fakePD), Config{}), make([]byte, 8)
	first, err := c.Acquire(buf, uverbs.AccessRemoteWrite)
	require.NoError(t, err)
	second, err := c.Acquire(buf, uverbs.AccessRemoteWrite)
	require.NoError(t, err)
	first.Release()
	c.Invalidate(buf)
	assert.Zero(t, mrOf(first).closes)
	second.Release()
	assert.Equal(t, 1, mrOf(first).closes)
}

// What the docs say of small slices of large buffers, and both of their remedies.
func TestHeapThatSlicesKeepAlive(t *testing.T) {
	const buffers, size = 8, 1 << 20
	for name, c := range map[string]struct {
		config        Config
		before, after func(*Cache, []byte)
		alive         int
	}{
		"up to MaxEntries": {config: Config{MaxBytes: size, MaxEntries: 5}, alive: 5},
		"invalidated":      {config: Config{MaxBytes: size}, after: (*Cache).Invalidate},
		"acquired whole": {config: Config{MaxBytes: 2 * size}, before: func(c *Cache, b []byte) { use(t, c, b) },
			alive: 2},
	} {
		cache := openCache(t, new(fakePD), c.config)
		var allocations []weak.Pointer[byte]
		for range buffers {
			buf := make([]byte, size)
			if c.before != nil {
				c.before(cache, buf)
			}
			use(t, cache, buf[:64])
			if c.after != nil {
				c.after(cache, buf)
			}
			allocations = append(allocations, weak.Make(&buf[0]))
		}
		runtime.GC()
		alive := 0
		for _, allocation := range allocations {
			if allocation.Value() != nil {
				alive++
			}
		}
		assert.LessOrEqual(t, alive, c.alive, name)
		assert.Equal(t, cache.Stats().Entries, alive, name)
	}
}
