// Package latch has the data path's lock. Uncontended, it costs one locked
// instruction where sync.Mutex costs two, and that second one would be a
// third of the time of posting a receive.
//
// The lock can be shut, so that a ring can be unmapped while other goroutines still try to use it.
// Its word only grows, and a lock is taken by swapping the word that was read for the next.
// Two rules make sure that no holder follows a shut:
//
//  1. Whoever wants the lock reads the word first and the shut flag second.
//  2. Whoever shuts it sets the flag, and then either finds the lock held or moves the word on.
//
// So one who missed the flag has read a word that is out of date by the time that Shut returns, and cannot swap it.
// model_test.go checks this, and the send queue's use of it, in every interleaving.
package latch

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A Ticket names one holding of a [Lock]. It is never reused, and never zero.
type Ticket uint64

// Bits of Lock.flags.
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
	word  Counter // odd while held, and then equal to the holder's ticket
	flags atomic.Uint32

	queue  sync.Mutex // contenders wait here; only the first watches word
	once   sync.Once
	wakeup chan struct{}
	timer  *time.Timer
}

// TryLock takes the lock if it is free and nobody is parked on it. Otherwise it returns zero.
func (l *Lock) TryLock() Ticket {
	if t, free := l.NextTicket(); free && l.Claim(t) {
		return t
	}
	return 0
}

// NextTicket is the first half of TryLock. It returns the ticket to claim, if the lock is free.
//
// If [Lock.Claim] then succeeds, nobody held the lock in between, so what was read atomically meanwhile is
// still true. That lets a hot path do its loads first, since none can pass a locked instruction.
func (l *Lock) NextTicket() (t Ticket, free bool) {
	word := l.word.value.Load() // The word is read before the flags: see rule 1.
	return Ticket(word + 1), word&1|uint64(l.flags.Load()) == 0
}

// Claim is the second half of TryLock. It fails if the lock was taken or shut since NextTicket returned t.
func (l *Lock) Claim(t Ticket) bool { return l.word.value.CompareAndSwap(uint64(t)-1, uint64(t)) }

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
	if l.flags.Load() != 0 {
		l.wakeParked()
	}
}

// Holder returns the current holding, or zero.
func (l *Lock) Holder() Ticket {
	if w := l.word.Load(); w&1 != 0 {
		return Ticket(w)
	}
	return 0
}

// Shut makes every waiting and future Lock return zero. A current holder keeps the lock until it unlocks.
// Once Shut has returned, no other holder can follow.
func (l *Lock) Shut() {
	l.flags.Or(shut)
	// A goroutine that found the lock free before the flag was set may be about to claim it: see rule 2.
	for word := l.word.Load(); word&1 == 0 && !l.word.value.CompareAndSwap(word, word+2); {
		word = l.word.Load()
	}
	l.wakeParked()
}

// IsShut reports whether Shut was called.
func (l *Lock) IsShut() bool { return l.flags.Load()&shut != 0 }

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

// ShutAfter runs destroy under the lock, and shuts the lock if that succeeds. After a failure the lock, and so
// what it guards, is as usable as before. The lock must not be shut already.
func (l *Lock) ShutAfter(destroy func() error) error {
	defer l.Unlock(l.Lock())
	err := destroy()
	if err == nil {
		l.Shut()
	}
	return err
}

// spin tries for the lock. It is done when it has a ticket or finds the lock shut.
func (l *Lock) spin() (t Ticket, done bool) {
	for range spins {
		word := l.word.Load() // The word is read before the flags: see rule 1.
		if l.IsShut() {
			return 0, true
		}
		if t := Ticket(word + 1); word&1 == 0 && l.Claim(t) {
			return t, true
		}
	}
	return 0, false
}

// park sleeps until the lock is free. Meanwhile the parked bit sends newcomers
// to the queue, so that a busy holder cannot starve it.
func (l *Lock) park() Ticket {
	l.once.Do(l.prepare)
	l.flags.Or(parked)
	defer l.flags.And(^parked)
	defer l.timer.Stop()
	for backstop := firstBackstop; ; backstop = min(2*backstop, lastBackstop) {
		if t, done := l.spin(); done {
			return t
		}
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
