package latch

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestExcludes(t *testing.T) {
	const goroutines, rounds = 8, 20000
	var l Lock
	var wg sync.WaitGroup
	count := 0
	for range goroutines {
		wg.Go(func() {
			for i := range rounds {
				ticket := l.Lock()
				seen := count
				if i%1000 == 0 {
					time.Sleep(50 * time.Microsecond) // makes the others park
				}
				count = seen + 1
				l.Unlock(ticket)
			}
		})
	}
	wg.Wait()
	assert.Equal(t, goroutines*rounds, count)
}

func TestTicketsAreNotReused(t *testing.T) {
	var l Lock
	first := l.Lock()
	assert.Zero(t, l.TryLock())
	l.Unlock(first)
	assert.Zero(t, l.Holder())
	second := l.Lock()
	assert.NotEqual(t, first, l.Holder())
	assert.Equal(t, second, l.Holder())
}

func TestShutEndsWaitsButNotTheHolding(t *testing.T) {
	var l Lock
	held := l.Lock()
	got := make(chan Ticket)
	for range 3 {
		go func() { got <- l.Lock() }()
	}
	for l.flags.Load()&parked == 0 {
		runtime.Gosched()
	}
	l.Shut()
	for range 3 {
		assert.Zero(t, <-got)
	}
	require.Equal(t, held, l.Holder())
	go l.Unlock(held)
	l.Retire()
	assert.Zero(t, l.Holder())
	assert.Zero(t, l.Lock())
}

func TestClaimFailsAfterAnotherHolder(t *testing.T) {
	var l Lock
	stale, free := l.NextTicket()
	require.True(t, free)
	held := l.Lock()
	_, free = l.NextTicket()
	require.False(t, free)
	l.Unlock(held)
	require.False(t, l.Claim(stale))

	fresh, _ := l.NextTicket()
	require.True(t, l.Claim(fresh))
	require.Equal(t, fresh, l.Holder())
}

func TestClaimFailsAfterShut(t *testing.T) {
	var l Lock
	stale, free := l.NextTicket()
	require.True(t, free)
	l.Retire()
	require.False(t, l.Claim(stale))
	require.Zero(t, l.Holder())
	_, free = l.NextTicket()
	require.False(t, free)
}

func TestShutAfterAFailureLeavesTheLockUsable(t *testing.T) {
	var l Lock
	require.ErrorIs(t, l.ShutAfter(func() error { return assert.AnError }), assert.AnError)
	require.False(t, l.IsShut())
	require.NoError(t, l.ShutAfter(func() error {
		assert.NotZero(t, l.Holder())
		return nil
	}))
	assert.Zero(t, l.Holder())
	assert.Zero(t, l.Lock())
}

func TestContendersSleepInsideSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const contenders = 4
		var l Lock
		var wg sync.WaitGroup
		start := time.Now()
		for range contenders {
			wg.Go(func() {
				defer l.Unlock(l.Lock())
				time.Sleep(time.Minute)
			})
		}
		wg.Wait()
		assert.Equal(t, contenders*time.Minute, time.Since(start))
	})
}

// A goroutine that waits for a mutex stops the clock of synctest, as one does behind Close.
func TestRetireNeedsNoClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Lock
		var wg sync.WaitGroup
		held, start := l.Lock(), time.Now()
		wg.Go(l.Retire)
		synctest.Wait()
		l.Unlock(held)
		wg.Wait()
		assert.Zero(t, time.Since(start))
	})
}
