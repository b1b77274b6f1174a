//go:build integration

// Package mrcache_test checks the registration cache against a real kernel.
package mrcache_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/mrcache"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/uverbs"
)

var errStale = errors.New("stale bytes were moved")

// A race is goroutines that map, transfer and unmap, and so get each other's
// addresses. They avoid unix.Mmap, whose lock would order them.
type race struct {
	cache  *mrcache.Cache
	rounds uint64

	started, reused atomic.Uint64
	seen            sync.Map // of addresses
}

func runRace(t *testing.T, policy mrcache.MappingPolicy, rounds uint64) error {
	t.Helper()
	const workers = 4
	dev, pd := openPD(t)
	r := &race{cache: newCache(t, pd, mrcache.Config{Mappings: policy}), rounds: rounds}
	errs := make([]error, workers)
	var wg sync.WaitGroup
	for i := range workers {
		l := newLoop(t, dev, pd)
		wg.Go(func() { errs[i] = r.work(t.Context(), l) })
	}
	wg.Wait()
	t.Logf("%d rounds at an address used before; %+v", r.reused.Load(), r.cache.Stats())
	if err := errors.Join(errs...); err != nil {
		return err
	}
	assert.Greater(t, r.reused.Load(), rounds*9/10, "addresses must come back")
	assert.Greater(t, r.cache.Stats().Invalidations, rounds/2, "mappings must have been cached")
	return nil
}

func (r *race) work(ctx context.Context, l *loop) error {
	size := os.Getpagesize()
	for round := r.started.Add(1); round <= r.rounds; round = r.started.Add(1) {
		p, err := unix.MmapPtr(-1, 0, nil, uintptr(size), unix.PROT_READ|unix.PROT_WRITE,
			unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			return err
		}
		if _, again := r.seen.Swap(uintptr(p), true); again {
			r.reused.Add(1)
		}
		err = r.transfer(ctx, l, unsafe.Slice((*byte)(p), size)[:loopSize], round)
		if err = errors.Join(err, unix.MunmapPtr(p, uintptr(size))); err != nil {
			r.started.Store(r.rounds)
			return fmt.Errorf("round %d: %w", round, err)
		}
	}
	return nil
}

// transfer moves the round's number out of buf or, in every other round, into it.
func (r *race) transfer(ctx context.Context, l *loop, buf []byte, round uint64) error {
	outward := round%2 == 0
	source, access := l.mr.Bytes(), uverbs.AccessRemoteWrite
	if outward {
		source, access = buf, 0
	}
	binary.BigEndian.PutUint64(source, round)
	region, err := r.cache.Acquire(buf, access)
	if err != nil {
		return err
	}
	defer region.Release()
	if outward {
		err = l.write(ctx, l.mr.Remote(), region.Local())
	} else {
		err = l.write(ctx, region.Remote(), l.mr.Section(0, loopSize))
	}
	if err == nil && (!bytes.Equal(buf, l.mr.Bytes()) || binary.BigEndian.Uint64(buf) != round) {
		return errStale
	}
	return err
}

func TestNeverStaleAsRoot(t *testing.T) {
	guest.CheckLeaks(t)
	require.NoError(t, runRace(t, mrcache.Watched, 10000))
}

func TestNeverStaleAsNobody(t *testing.T) {
	guest.Child{UID: guest.Nobody}.Run(t, func() {
		require.NoError(t, runRace(t, mrcache.Watched, 10000))
	})
}

func TestStaleWithoutTheNotifier(t *testing.T) {
	require.ErrorIs(t, runRace(t, mrcache.Manual, 10000), errStale)
}

func TestOneProcessorUnderConstantGC(t *testing.T) {
	guest.Child{Env: []string{"GOMAXPROCS=1"}}.Run(t, func() {
		require.Equal(t, 1, runtime.GOMAXPROCS(0))
		_, pd := openPD(t)
		heap := newCache(t, pd, mrcache.Config{Mappings: mrcache.Watched, MaxEntries: 2})
		ctx, stop := context.WithCancel(t.Context())
		var collections atomic.Int64
		var wg sync.WaitGroup
		defer wg.Wait()
		defer stop()
		wg.Go(func() {
			for ; ctx.Err() == nil; collections.Add(1) {
				region, err := heap.Acquire(make([]byte, 256<<10), 0)
				assert.NoError(t, err)
				region.Release()
				debug.FreeOSMemory()
			}
		})
		for collections.Load() < 30 {
			require.NoError(t, runRace(t, mrcache.Watched, 200))
		}
	})
}
