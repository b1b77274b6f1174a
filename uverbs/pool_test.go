package uverbs

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/allocs"
)

// emptyPool returns a pool over an MR without a device, and all its buffers.
func emptyPool(t *testing.T, count int) (*Pool, []Buffer) {
	t.Helper()
	mr := &MR{ended: make(chan struct{})}
	mr.object = new(Device).newObject(mr, rankMR)
	mr.current.Store(&registration{size: count})
	pool, err := NewPool(mr, 1)
	require.NoError(t, err)
	var all []Buffer
	for b, ok := pool.Get(); ok; b, ok = pool.Get() {
		all = append(all, b)
	}
	return pool, all
}

func TestPoolWaitServesOneWaiterForEachBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const waiters = 5
		pool, all := emptyPool(t, 3)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		results := make(chan error, waiters)
		for range waiters {
			go func() {
				_, err := pool.Wait(ctx)
				results <- err
			}()
		}
		synctest.Wait()
		require.Empty(t, results)
		for _, b := range all {
			require.NoError(t, pool.Put(b))
		}
		for range all {
			require.NoError(t, <-results)
		}
		for range waiters - len(all) {
			require.ErrorIs(t, <-results, context.DeadlineExceeded)
		}
	})
}

// A lost wake-up leaves every goroutine asleep, which synctest reports.
func TestPoolWaitLosesNoWakeUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, all := emptyPool(t, 2)
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				for range 500 {
					b, err := pool.Wait(t.Context())
					time.Sleep(time.Millisecond)
					assert.NoError(t, err)
					assert.NoError(t, pool.Put(b))
				}
			})
		}
		for _, b := range all {
			require.NoError(t, pool.Put(b))
		}
		wg.Wait()
		assert.Equal(t, len(all), pool.Available())
	})
}

func TestPoolWaitDoesNotAllocate(t *testing.T) {
	pool, all := emptyPool(t, 1)
	b, ctx := all[0], t.Context()
	assert.Zero(t, allocs.Count(100, func() {
		_ = pool.Put(b)
		b, _ = pool.Wait(ctx)
	}))
	require.NoError(t, pool.Put(b))
}

func TestZeroPoolRefusesToWait(t *testing.T) {
	_, err := new(Pool).Wait(t.Context())
	require.ErrorIs(t, err, ErrInvalid)
}
