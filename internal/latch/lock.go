// Package latch has the data path's lock. Uncontended, it costs one locked
// instruction where sync.Mutex costs two, and that second one would be a
// third of the time of posting a receive.
package latch

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A Ticket names one holding of a [Lock]. It is never reused, and never zero.
type Ticket uint64

// Bits of Lock.attention.
const (
	parked uint32 = 1 << iota
	shut
)

const (
	spins  = 200 // attempts before the first contender yields
	yields = 4   // yields before it parks

	// Unlock can miss a contender that parks at that very moment, so a
	// parked contender also looks again by itself.
	firstBackstop = time.Millisecond
	lastBackstop  = 500 * time.Millisecond
)

// A Lock is a mutual exclusion lock that can be shut for good. The zero value
// is unlocked.
type Lock struct {
	word      Counter // odd while held, and then equal to the holder's ticket
	attention atomic.Uint32

	queue sync.Mutex // contenders wait here; only the first watches word
	once  sync.Once
	bell  chan struct{}
	timer *time.Timer
}

// TryLock takes the lock if it is free and unwanted, and returns zero
// otherwise. It inlines, so hot paths call it before [Lock.Lock].
func (l *Lock) TryLock() Ticket {
	if g, free := l.Glimpse(); free && l.Seize(g) {
		return g.Ticket()
	}
	return 0
}

// A Glimpse is a look at a lock. If [Lock.Seize] then succeeds, nobody held the
// lock in between, so what was read atomically meanwhile is still true. That
// lets a hot path do its loads first: none can pass a locked instruction.
type Glimpse uint64

// Glimpse looks at the lock, and reports whether it is free and unwanted.
func (l *Lock) Glimpse() (g Glimpse, free bool) {
	// The word is read first: whoever shuts the lock and then finds it
	// held knows that no later holder can follow.
	w := l.word.value.Load()
	return Glimpse(w), w&1|uint64(l.attention.Load()) == 0
}

// Seize takes the lock, with g's ticket, if nobody has since a glimpse found it free.
func (l *Lock) Seize(g Glimpse) bool { return l.word.value.CompareAndSwap(uint64(g), uint64(g)+1) }

// Ticket names the holding that Seize began.
func (g Glimpse) Ticket() Ticket { return Ticket(g + 1) }

// Lock waits for the lock. It returns zero if the lock is shut.
func (l *Lock) Lock() Ticket {
	if t := l.TryLock(); t != 0 {
		return t
	}
	l.queue.Lock()
	defer l.queue.Unlock()
	for range yields {
		if t, done := l.spin(); done {
			return t
		}
		runtime.Gosched()
	}
	return l.park()
}

// Unlock ends the holding that t names.
func (l *Lock) Unlock(t Ticket) {
	l.word.Store(uint64(t) + 1)
	if l.attention.Load() != 0 {
		l.ring()
	}
}

// Holder returns the current holding, or zero.
func (l *Lock) Holder() Ticket {
	if w := l.word.Load(); w&1 != 0 {
		return Ticket(w)
	}
	return 0
}

// Shut makes every waiting and future Lock return zero. A current holder keeps
// the lock until it unlocks, and once Shut has returned no other can follow it.
func (l *Lock) Shut() {
	l.attention.Or(shut)
	// A goroutine that found the lock free before the flag was set may be about
	// to swap the word. Moving a free word on makes that swap fail.
	for w := l.word.Load(); w&1 == 0 && !l.word.value.CompareAndSwap(w, w+2); {
		w = l.word.Load()
	}
	l.ring()
}

// IsShut reports whether Shut was called.
func (l *Lock) IsShut() bool { return l.attention.Load()&shut != 0 }

// Await returns when the holding t has ended.
func (l *Lock) Await(t Ticket) {
	for pause := time.Microsecond; t != 0 && l.word.Load() == uint64(t); pause = min(2*pause, firstBackstop) {
		time.Sleep(pause)
	}
}

// Retire shuts the lock and waits for its last holder.
func (l *Lock) Retire() {
	l.Shut()
	l.Await(l.Holder())
}

func (l *Lock) spin() (t Ticket, done bool) {
	for range spins {
		w := l.word.Load()
		if l.IsShut() {
			return 0, true
		}
		if w&1 == 0 && l.word.value.CompareAndSwap(w, w+1) {
			return Ticket(w + 1), true
		}
	}
	return 0, false
}

// park sleeps until the lock is free. Meanwhile the parked bit sends newcomers
// to the queue, so that a busy holder cannot starve it.
func (l *Lock) park() Ticket {
	l.once.Do(l.prepare)
	l.attention.Or(parked)
	defer l.attention.And(^parked)
	defer l.timer.Stop()
	for backstop := firstBackstop; ; backstop = min(2*backstop, lastBackstop) {
		if t, done := l.spin(); done {
			return t
		}
		l.timer.Reset(backstop)
		select {
		case <-l.bell:
		case <-l.timer.C:
		}
	}
}

func (l *Lock) prepare() {
	l.bell = make(chan struct{}, 1)
	l.timer = time.NewTimer(lastBackstop)
	l.timer.Stop()
}

func (l *Lock) ring() {
	if l.attention.Load()&parked == 0 {
		return
	}
	select {
	case l.bell <- struct{}{}:
	default:
	}
}
