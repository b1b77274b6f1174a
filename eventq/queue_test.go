package eventq_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/internal/allocs"
)

func newQueue(t *testing.T, capacity int) (*eventq.Queue[int], *eventq.Source[int]) {
	t.Helper()
	q, err := eventq.New[int](capacity)
	require.NoError(t, err)
	src, err := q.Bind("rxe0")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(src.Close(), q.Close())) })
	return q, src
}

func isReady(q *eventq.Queue[int]) bool {
	select {
	case <-q.Ready():
		return true
	default:
		return false
	}
}

func TestBadInput(t *testing.T) {
	for _, capacity := range []int{-1, 0, 1 << 30} {
		_, err := eventq.New[int](capacity)
		require.ErrorContains(t, err, "capacity")
	}
	q, src := newQueue(t, 1)
	_, err := q.Bind("")
	require.ErrorContains(t, err, "name")
	_, err = new(eventq.Queue[int]).Bind("source")
	require.ErrorContains(t, err, "New")
	require.ErrorContains(t, q.WriteError(1, nil), "non-nil")
	require.ErrorContains(t, src.WriteError(1, nil), "non-nil")
	assert.Zero(t, q.Len())
}

// TestAgainstList runs random operations on a queue and on a plain list.
func TestAgainstList(t *testing.T) {
	type item struct {
		eventq.ErrorEntry[int]
		lost uint64
	}
	const capacity = 3
	q, src := newQueue(t, capacity)
	rng := rand.New(rand.NewPCG(1, 2))
	var list []item
	entries := 0
	wrote := func(e eventq.ErrorEntry[int], err error) {
		if entries < capacity {
			require.NoError(t, err)
			list = append(list, item{ErrorEntry: e})
			entries++
			return
		}
		require.ErrorIs(t, err, eventq.ErrFull)
		if e.Source != "" {
			if list[len(list)-1].lost == 0 {
				list = append(list, item{})
			}
			list[len(list)-1].lost++
		}
	}
	read := func(get func() (int, error), take bool) {
		got, err := get()
		switch {
		case len(list) == 0:
			require.ErrorIs(t, err, eventq.ErrEmpty)
			return
		case list[0].Err != nil:
			require.ErrorIs(t, err, eventq.ErrErrorPending)
			return
		case list[0].lost > 0:
			require.ErrorIs(t, err, eventq.ErrOverflow)
			require.Equal(t, &eventq.OverflowError{Lost: list[0].lost, Sources: []string{"rxe0"}}, err)
		default:
			require.NoError(t, err)
			require.Equal(t, list[0].Event, got)
			if take {
				entries--
			}
		}
		if take {
			list = list[1:]
		}
	}
	for i := range 10000 {
		switch rng.IntN(11) {
		case 0:
			wrote(eventq.ErrorEntry[int]{Event: i}, q.Write(i))
		case 1:
			wrote(eventq.ErrorEntry[int]{Event: i, Source: "rxe0"}, src.Write(i))
		case 2:
			wrote(eventq.ErrorEntry[int]{Event: i, Err: io.EOF}, q.WriteError(i, io.EOF))
		case 3:
			wrote(eventq.ErrorEntry[int]{Event: i, Err: io.EOF, Source: "rxe0"}, src.WriteError(i, io.EOF))
		case 4:
			read(q.Peek, false)
		case 5, 6, 7:
			read(q.Read, true)
		default:
			e, err := q.ReadError()
			if len(list) == 0 || list[0].Err == nil {
				require.ErrorIs(t, err, eventq.ErrEmpty)
				break
			}
			require.NoError(t, err)
			require.Equal(t, list[0].ErrorEntry, e)
			list, entries = list[1:], entries-1
		}
		require.Equal(t, entries, q.Len())
		require.Equal(t, len(list) > 0, isReady(q))
	}
}

func TestClose(t *testing.T) {
	q, src := newQueue(t, 2)
	err := q.Close()
	require.ErrorIs(t, err, eventq.ErrBusy)
	require.ErrorContains(t, err, "rxe0")
	require.NoError(t, src.Write(1))
	require.NoError(t, src.Close())
	require.ErrorIs(t, src.Write(2), eventq.ErrClosed)
	assert.Equal(t, 1, q.Len())

	require.NoError(t, q.Close())
	_, readErr := q.Read()
	_, peekErr := q.Peek()
	_, entryErr := q.ReadError()
	_, bindErr := q.Bind("late")
	_, fdErr := q.Fd()
	for _, err := range []error{readErr, peekErr, entryErr, bindErr, fdErr, q.Write(1)} {
		require.ErrorIs(t, err, eventq.ErrClosed)
		require.ErrorIs(t, err, net.ErrClosed)
	}
	assert.True(t, isReady(q))
}

func TestWaitersEndByTimeoutEventAndClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, src := newQueue(t, 1)
		results := make(chan error, 3)
		wait := func(ctx context.Context) {
			_, err := q.Wait(ctx)
			results <- err
		}
		short, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		go wait(short)
		go wait(t.Context())
		go wait(t.Context())
		require.ErrorIs(t, <-results, context.DeadlineExceeded)
		require.NoError(t, src.Write(1))
		require.NoError(t, <-results)
		synctest.Wait()
		require.Empty(t, results)
		require.NoError(t, errors.Join(src.Close(), q.Close()))
		require.ErrorIs(t, <-results, eventq.ErrClosed)
	})
}

func TestEveryWriteIsReadOrCounted(t *testing.T) {
	const workers, each = 4, 5000
	q, src := newQueue(t, 8)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var accounted atomic.Uint64
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for i := range each {
				_ = src.Write(i)
			}
		})
		wg.Go(func() {
			for {
				n := uint64(1)
				_, err := q.Wait(ctx)
				if gap, ok := errors.AsType[*eventq.OverflowError](err); ok {
					n = gap.Lost
				} else if err != nil {
					return
				}
				if accounted.Add(n) == workers*each {
					cancel()
				}
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, workers*each, accounted.Load())
	assert.False(t, isReady(q))
}

func TestWriteAndReadDoNotAllocate(t *testing.T) {
	q, src := newQueue(t, 1)
	assert.Zero(t, allocs.Count(100, func() {
		_ = src.Write(1)
		_, _ = q.Read()
		_, _ = q.Read()
	}))
}
