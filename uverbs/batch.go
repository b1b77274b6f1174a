package uverbs

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
)

// Flags change how a request is done. Zero is right for most.
type Flags uint8

const (
	// Unsignaled asks for no completion unless the request fails. Its slot
	// and its buffers are free once a later request of the QP has completed,
	// so signal one at least every [QPConfig.SendDepth] requests.
	Unsignaled = Flags(driver.Unsignaled)

	// Solicited wakes a peer in [CQ.WaitSolicited].
	Solicited = Flags(driver.Solicited)

	// Fence holds the request until the QP's earlier reads and atomics have ended.
	Fence = Flags(driver.Fence)

	// Checksum has the device fill in a raw packet's IP checksum and its TCP
	// or UDP checksum.
	Checksum = Flags(driver.Checksum)
)

var flagNames = map[Flags]string{Unsignaled: "Unsignaled", Solicited: "Solicited", Fence: "Fence", Checksum: "Checksum"}

// String returns the names of the flags, joined by "|".
func (f Flags) String() string { return joinBits(f, flagNames) }

// A Batch is a list of work requests that the device gets all at once, with one
// doorbell, or not at all. Each request takes an id, which comes back in its
// [Completion].
//
// The first request that is refused spoils the batch: later ones are ignored,
// and Commit posts nothing and returns the error.
//
// A batch belongs to one goroutine and holds the QP's send queue, so every
// [QP.Begin] needs a Commit or an Abort, soon. Meanwhile the goroutine may poll,
// post receives and close the QP, but not begin another batch on it or reset it.
type Batch struct {
	sender *sender
	ticket latch.Ticket
}

// Begin opens a batch, waiting for another goroutine's to end. It replaces ibv_wr_start.
//
//go:nosplit
func (qp *QP) Begin() Batch {
	s := &qp.sender
	if t, free := s.lock.NextTicket(); free {
		if s.lock.Claim(t) {
			return s.begin(t)
		}
	}
	return s.beginContended()
}

func (s *sender) beginContended() Batch {
	if t := s.lock.Lock(); t != 0 {
		return s.begin(t)
	}
	return Batch{s, never}
}

func (s *sender) begin(t latch.Ticket) Batch {
	// Only a change is stored: every store holds up the doorbell's barrier.
	if open := gate(s.allowed.Load()) & s.unaddressed; open != s.open {
		s.open = open
	}
	return Batch{s, t}
}

// never is the ticket of a batch on a closed QP.
const never = latch.Ticket(0)

// live does not ask the lock: a load of the word that Begin has just swapped
// would wait for the swap to reach the cache.
func (b Batch) live() bool { return b.sender != nil && b.sender.ending.Peek() < uint64(b.ticket) }

// Commit posts the batch and ends it. On an error nothing was posted, with one exception: if the error is from
// ringing rxe's doorbell, a system call that fails once the device is gone, the requests are in the queue. It
// replaces ibv_wr_complete, or a whole ibv_post_send.
//
//go:nosplit
func (b Batch) Commit() error {
	if !b.live() {
		return b.deadError()
	}
	s := b.sender
	// Either Close sees the ticket and waits, or this sees that the lock is shut: step 2 in sendclose.go.
	s.ending.Store(uint64(b.ticket))
	if s.slowCommit || s.lock.IsShut() {
		return s.commitSlowly(b.ticket)
	}
	if !s.commitLane() {
		if err := s.ring.Commit(); err != nil {
			return s.commitFailed(b.ticket, err)
		}
	}
	s.lock.Unlock(b.ticket)
	return nil
}

// Abort ends the batch and posts nothing. After Commit it does nothing, so it can be deferred. It replaces
// ibv_wr_abort.
func (b Batch) Abort() {
	if b.live() {
		b.sender.ending.Store(uint64(b.ticket))
		b.sender.abort(b.ticket)
	}
}

func (b Batch) deadError() error {
	switch s := b.sender; {
	case s == nil:
		return failure("post", subject("Batch"), faultf(ErrState, "it is the zero Batch; get one from QP.Begin"))
	case s.lock.IsShut():
		return failure("post", s.qp, errIsClosed)
	default:
		return failure("post", s.qp, faultf(ErrState, "the batch was already committed or aborted"))
	}
}
