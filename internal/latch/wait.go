package latch

import (
	"runtime"
	"sync"
	"time"
)

const (
	spins  = 200 // attempts before the first contender yields
	yields = 4   // yields before it parks

	// Unlock can miss a contender that parks at that very moment, so a
	// parked contender also looks again by itself.
	firstBackstop = time.Millisecond
	lastBackstop  = 500 * time.Millisecond
)

// waitUntil calls done until it returns true, which only an Unlock or a Shut can bring about.
//
// It works inside testing/synctest, whose clock moves only while every goroutine sleeps, and not on a mutex.
// So nobody sleeps on a mutex here, and no wait relies on the clock to end.
func (l *Lock) waitUntil(done func() bool) {
	l.queue.enter()
	defer l.queue.leave()
	for range yields {
		if spin(done) {
			return
		}
		runtime.Gosched()
	}
	l.park(done)
}

func spin(done func() bool) bool {
	for range spins {
		if done() {
			return true
		}
	}
	return false
}

// park sleeps until done. Meanwhile the parked bit sends newcomers to the queue, so that a busy holder cannot
// starve it.
func (l *Lock) park(done func() bool) {
	l.once.Do(l.prepare)
	l.flags.Or(parked)
	defer l.flags.And(^parked)
	defer l.timer.Stop()
	for backstop := firstBackstop; !spin(done); backstop = min(2*backstop, lastBackstop) {
		l.timer.Reset(backstop)
		select {
		case <-l.wakeup:
		case <-l.timer.C:
		}
	}
}

func (l *Lock) prepare() {
	l.wakeup = make(chan struct{}, 1)
	l.timer = time.NewTimer(lastBackstop)
	l.timer.Stop()
}

func (l *Lock) wakeParked() {
	if l.flags.Load()&parked == 0 {
		return
	}
	select {
	case l.wakeup <- struct{}{}:
	default:
	}
}

// A queue lets one goroutine in at a time. The zero value is empty.
type queue struct {
	mu     sync.Mutex
	turn   sync.Cond
	length int // It counts the one who is in, too.
}

func (q *queue) enter() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.turn.L == nil {
		q.turn.L = &q.mu
	}
	if q.length++; q.length > 1 {
		q.turn.Wait() // Only leave ends this, and it wakes one.
	}
}

func (q *queue) leave() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.length--
	q.turn.Signal()
}
