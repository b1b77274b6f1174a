package latch

import (
	"runtime"
	"sync"
	"testing"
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
	for l.attention.Load()&parked == 0 {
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
