package uverbs

import (
	"math"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
	"github.com/goverbs/goverbs/mmio"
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

// A Batch is a list of requests that the device gets all at once, with one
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

// Begin opens a batch, waiting for another goroutine's to end.
//
//go:nosplit
func (qp *QP) Begin() Batch {
	s := &qp.sender
	if t, free := s.lock.NextTicket(); free {
		if s.lock.Claim(t) {
			return s.begin(t)
		}
	}
	if t := s.lock.Lock(); t != 0 {
		return s.begin(t)
	}
	return Batch{s, never}
}

func (s *sender) begin(t latch.Ticket) Batch {
	// Only a change is stored: every store holds up the doorbell's barrier.
	if open := opSet(s.allowed.Load()) & s.unaddressed; open != s.open {
		s.open = open
		s.lane.Close() // only a request that open has let through opens it again
	}
	return Batch{s, t}
}

// never is the ticket of a batch on a closed QP.
const never = latch.Ticket(0)

// live does not ask the lock: a load of the word that Begin has just swapped
// would wait for the swap to reach the cache.
func (b Batch) live() bool { return b.sender != nil && b.sender.ending.Peek() < uint64(b.ticket) }

// Commit posts the batch and ends it. On an error nothing was posted, with one
// exception: if the error is from ringing rxe's doorbell, a system call that fails
// once the device is gone, the requests are in the queue.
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
	if s.staging.Single() {
		mmio.PushBlock(s.staging.PublishSingle())
	} else if lane := s.lane; lane.Single() {
		count, entry := lane.Publish()
		mmio.RingBlock(lane.Record, count, lane.Register.Next(), entry)
	} else if err := s.ring.Commit(); err != nil {
		return s.commitFailed(b.ticket, err)
	}
	s.lock.Unlock(b.ticket)
	return nil
}

// Abort ends the batch and posts nothing. After Commit it does nothing, so it
// can be deferred.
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

// anywhere stands for the peer's receive buffer, whose size is not known.
const anywhere = math.MaxInt

// SendImm is Send with 32 bits that arrive in the peer's completion.
func (b Batch) SendImm(id uint64, imm uint32, flags Flags, bufs ...Local) {
	b.buffered(id, driver.OpSendImm, flags, Remote{length: anywhere}, imm, bufs)
}

// SendInvalidate is Send that also revokes the key of a window of type 2 at
// the peer.
func (b Batch) SendInvalidate(id uint64, key RemoteKey, flags Flags, bufs ...Local) {
	b.buffered(id, driver.OpSendInvalidate, flags, Remote{length: anywhere}, uint32(key), bufs)
}

// WriteImm is Write that then uses up one of the peer's receives, whose
// completion carries imm.
func (b Batch) WriteImm(id uint64, to Remote, imm uint32, flags Flags, bufs ...Local) {
	b.buffered(id, driver.OpWriteImm, flags, to, imm, bufs)
}

// SendImmInline is SendImm for inline data.
func (b Batch) SendImmInline(id uint64, imm uint32, flags Flags, data ...[]byte) {
	b.inlined(id, driver.OpSendImm, flags, Remote{length: anywhere}, imm, data)
}

// WriteImmInline is WriteImm for inline data.
func (b Batch) WriteImmInline(id uint64, to Remote, imm uint32, flags Flags, data ...[]byte) {
	b.inlined(id, driver.OpWriteImm, flags, to, imm, data)
}

// FetchAdd adds to the 8 aligned bytes at the start of at, and stores their
// former value in the 8 bytes of result. Both are in the hosts' byte order.
func (b Batch) FetchAdd(id uint64, at Remote, add uint64, flags Flags, result Local) {
	b.atomic(id, driver.OpFetchAdd, flags, at, add, 0, result)
}

// CompareSwap sets the 8 aligned bytes at the start of at to swap if they equal
// expect, and either way stores their former value in the 8 bytes of result.
func (b Batch) CompareSwap(id uint64, at Remote, expect, swap uint64, flags Flags, result Local) {
	b.atomic(id, driver.OpCompareSwap, flags, at, expect, swap, result)
}

// AtomicWrite stores value in the 8 aligned bytes at the start of at, so that
// no reader sees a part of it.
func (b Batch) AtomicWrite(id uint64, at Remote, value uint64, flags Flags) {
	if r := b.request(id, driver.OpAtomicWrite, flags); r != nil {
		r.Remote, r.Operand, r.Len = at.target(), value, atomicSize
		b.sender.postUnless(checkAtomic(at), r)
	}
}

// FlushOptions say how far [Batch.Flush] pushes data, and how much.
type FlushOptions struct {
	Persistent bool // until it survives a power failure, not only until all can see it
	WholeMR    bool // the whole registration, not only the range
}

// Flush completes once the QP's earlier writes to the range have settled in the
// peer's memory.
func (b Batch) Flush(id uint64, at Remote, opts FlushOptions, flags Flags) {
	if r := b.request(id, driver.OpFlush, flags); r != nil {
		if most := b.sender.maxLen[driver.OpFlush]; opts.WholeMR && at.length > most {
			at.length = most // only the key counts
		}
		r.Remote, r.Flush, r.Len = at.target(), driver.FlushSpec(opts), uint32(at.length)
		b.sender.postUnless(b.sender.checkLength(r.Op, at.Len(), at), r)
	}
}

// SendTSO has the device cut the payload into TCP segments of mss bytes, and
// send each behind a copy of header with lengths, sequence number and checksums
// put right. The header, from Ethernet to TCP, need not be registered.
func (b Batch) SendTSO(id uint64, header []byte, mss int, flags Flags, payload ...Local) {
	r := b.request(id, driver.OpSendTSO, flags|Checksum)
	if r == nil {
		return
	}
	s := b.sender
	err := s.checkTSO(len(header), mss)
	if err == nil {
		r.Header, r.MSS = s.bytes[:copy(s.bytes, header)], uint16(mss)
		err = s.setBuffers(r, Remote{length: anywhere}, payload)
	}
	s.postUnless(err, r)
}
