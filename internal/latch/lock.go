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

// A Lock is a mutual exclusion lock that can be shut for good. The zero value
// is unlocked.
type Lock struct {
	word  Counter // odd while held, and then equal to the holder's ticket
	flags atomic.Uint32

	queue  queue // contenders wait here; only the first watches word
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
	t := l.TryLock()
	if t != 0 {
		return t
	}
	l.waitUntil(func() bool {
		word := l.word.Load() // The word is read before the flags: see rule 1.
		if l.IsShut() {
			return true
		}
		if word&1 == 0 && l.Claim(Ticket(word+1)) {
			t = Ticket(word + 1)
		}
		return t != 0
	})
	return t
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

// Await returns when the holding t has ended. The lock must be shut, so that no contender stays ahead in the queue.
func (l *Lock) Await(t Ticket) {
	if t != 0 {
		l.waitUntil(func() bool { return l.word.Load() != uint64(t) })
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
