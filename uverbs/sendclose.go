package uverbs

import (
	"runtime"
	"sync"

	"github.com/goverbs/goverbs/internal/latch"
)

// Close cannot wait for the send queue's lock, because the batch that holds it may be the caller's own.
// Yet no doorbell may ring for a destroyed QP, and no batch may write to a ring that is unmapped. So:
//
//  1. Close shuts the lock. The batch that is open, if any, is the last.
//  2. Commit stores its ticket in sender.ending, and then looks whether the lock is shut. Close has shut the lock,
//     and then looks at sender.ending. At least one sees the other: Commit gives up, or Close waits for it.
//     Commit has no barrier between its store and its load, so Close pays for both with latch.Fence.
//  3. Close destroys the QP.
//  4. Close frees the ring, unless a batch is still open. Then the end of that batch frees it.
//
// internal/latch/model_test.go explores every interleaving of these steps. Change it when they change.

// shut is steps 1 and 2. Once it has returned, no doorbell rings.
func (s *sender) shut() {
	s.lock.Shut()
	t := s.lock.Holder()
	if t == 0 {
		return
	}
	latch.Fence()
	if s.ending.Load() == uint64(t) {
		s.lock.Await(t)
	}
}

// release is step 4.
func (s *sender) release() {
	s.freeing.Lock()
	defer s.freeing.Unlock()
	if s.lock.Holder() == 0 {
		s.ring.Freer()()
		return
	}
	s.freeRing = sync.OnceFunc(s.ring.Freer())
	runtime.AddCleanup(s.qp, func(free func()) { free() }, s.freeRing) // The batch may never be ended.
}

// unlock ends a holding that Close may not have waited for, and frees the ring if Close has left that to it.
func (s *sender) unlock(t latch.Ticket) {
	s.lock.Unlock(t)
	if !s.lock.IsShut() {
		return
	}
	s.freeing.Lock()
	defer s.freeing.Unlock()
	// Another batch may have begun between the unlock and the shut. Then that one is the last.
	if s.freeRing != nil && s.lock.Holder() == 0 {
		s.freeRing()
	}
}
