package uverbs

import (
	"math"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
	"github.com/goverbs/goverbs/internal/llq"
	"github.com/goverbs/goverbs/internal/wqe"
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
	if g, free := s.lock.Glimpse(); free {
		if s.lock.Seize(g) {
			return s.begin(g.Ticket())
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

// Commit posts the batch and ends it. On an error nothing was posted.
//
//go:nosplit
func (b Batch) Commit() error {
	if !b.live() {
		return b.deadError()
	}
	s := b.sender
	// With sender.shut, this is a handshake: either Close sees the ticket and
	// waits, or this sees that the QP is closing.
	s.ending.Store(uint64(b.ticket))
	if s.untidy || s.lock.IsShut() {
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

// To addresses the requests that follow. A batch on a QP of type UD, SRD,
// XRCSend or DCInitiator starts with it, and may call it again.
func (b Batch) To(dest Dest) { b.to(dest.AH, dest.QP, dest.QKey, dest.SRQ, dest.DCKey) }

// to takes a Dest apart, since one of five fields would not stay in registers.
//
//go:nosplit
func (b Batch) to(ah *AH, qp, qkey, srq uint32, dcKey uint64) {
	if !b.live() {
		return
	}
	// This is the fast path, for a sound destination with an AH.
	if s := b.sender; ah != nil && !s.untidy && latch.Peek(&ah.pd) == s.pd && qp|srq < s.destNumbers {
		s.open = opSet(s.allowed.Load())
		if staging := &s.staging; staging.InUse() {
			staging.Address(ah.number, uint16(qp), qkey)
			return
		}
		s.ring.Address(driver.Dest{AH: ah.handle, QP: qp, QKey: qkey, DCKey: dcKey})
	} else if s.err == nil {
		s.address(&Dest{AH: ah, QP: qp, QKey: qkey, SRQ: srq, DCKey: dcKey})
	}
}

// Send, Write and Read each spell out the fast path for one buffer, since one
// more call would add a fifth to their time. All else, and the explaining of
// errors, is left to buffered.

// anywhere stands for the peer's receive buffer, whose size is not known.
const anywhere = math.MaxInt

// Send sends the buffers as one message, into the peer's oldest receive.
//
//go:nosplit
func (b Batch) Send(id uint64, flags Flags, bufs ...Local) {
	const op = driver.OpSend
	if s := b.sender; b.live() && len(bufs) == 1 && bufs[0].fits(s.pd, s.fastLen[op]) {
		buf := bufs[0].sge()
		if staging := &s.staging; staging.Open() && flags == 0 && s.open.has(op) {
			staging.Start(staging.Next(), staging.Add(id, op, buf.Len), llq.OneBuffer(op)).SetPayload(op, buf, driver.Target{})
			return
		}
		if lane := s.lane; lane.Takes(driver.Flags(flags)) {
			lane.Start(lane.Add(id, op, driver.Flags(flags), buf.Len), op, driver.Flags(flags)).Body(op, driver.Target{}).SetBuffer(buf)
			return
		}
		if s.takes(op, flags) {
			if err := s.ring.Transfer(id, op, driver.Flags(flags), buf, driver.Target{}); err != nil {
				s.refuse(op, id, err)
			}
			return
		}
	}
	b.buffered(id, op, flags, Remote{length: anywhere}, 0, bufs)
}

// Write copies the buffers to the start of to. The peer is not told.
//
//go:nosplit
func (b Batch) Write(id uint64, to Remote, flags Flags, bufs ...Local) {
	const op = driver.OpWrite
	if s := b.sender; b.live() && len(bufs) == 1 && bufs[0].length <= to.length && bufs[0].fits(s.pd, s.fastLen[op]) {
		buf, lane := bufs[0].sge(), s.lane
		if lane.Takes(driver.Flags(flags)) {
			lane.Start(lane.Add(id, op, driver.Flags(flags), buf.Len), op, driver.Flags(flags)).Body(op, to.target()).SetBuffer(buf)
			return
		}
		if staging := &s.staging; staging.Open() && flags == 0 && s.open.has(op) {
			staging.Start(staging.Next(), staging.Add(id, op, buf.Len), llq.OneBuffer(op)).SetPayload(op, buf, to.target())
			return
		}
		if s.takes(op, flags) {
			if err := s.ring.Transfer(id, op, driver.Flags(flags), buf, to.target()); err != nil {
				s.refuse(op, id, err)
			}
			return
		}
	}
	b.buffered(id, op, flags, to, 0, bufs)
}

// Read fills the buffers from the start of from. The peer is not told.
func (b Batch) Read(id uint64, from Remote, flags Flags, bufs ...Local) {
	b.read(id, from, flags, listOf(bufs))
}

//go:nosplit
func (b Batch) read(id uint64, from Remote, flags Flags, list localList) {
	const op = driver.OpRead
	if s := b.sender; b.live() && list.count == 1 && list.first.length <= from.length && list.first.fits(s.pd, s.fastLen[op]) && list.first.writable() {
		if staging := &s.staging; staging.Open() && flags == 0 && s.open.has(op) {
			buf := list.first.sge()
			staging.Start(staging.Next(), staging.Add(id, op, buf.Len), llq.OneBuffer(op)).SetPayload(op, buf, from.target())
			return
		}
		buf := list.first.sge()
		if lane := s.lane; lane.Takes(driver.Flags(flags)) && s.open.has(op) {
			lane.Start(lane.Add(id, op, driver.Flags(flags), buf.Len), op, driver.Flags(flags)).Body(op, from.target()).SetBuffer(buf)
			return
		}
		if s.takes(op, flags) {
			if err := s.ring.Transfer(id, op, driver.Flags(flags), buf, from.target()); err != nil {
				s.refuse(op, id, err)
			}
			return
		}
	}
	b.buffered(id, op, flags, from, 0, list.slice())
}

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

// SendInline is Send for up to [QPConfig.MaxInline] bytes that need not be
// registered. They are copied into the request, and free when this returns.
func (b Batch) SendInline(id uint64, flags Flags, data ...[]byte) {
	b.inline(id, driver.OpSend, flags, Remote{length: anywhere}, data)
}

// WriteInline is Write for inline data, as in SendInline.
func (b Batch) WriteInline(id uint64, to Remote, flags Flags, data ...[]byte) {
	b.inline(id, driver.OpWrite, flags, to, data)
}

// inline is the fast path for one slice.
//
//go:nosplit
func (b Batch) inline(id uint64, op driver.Op, flags Flags, remote Remote, data [][]byte) {
	s := b.sender
	if !b.live() || len(data) != 1 || !s.takes(op, flags) || uint(len(data[0])-1) >= uint(s.fastInline) || len(data[0]) > remote.length {
		b.inlined(id, op, flags, remote, 0, data)
	} else if p, lane := data[0], s.lane; lane.Takes(driver.Flags(flags)) && len(p) <= wqe.InlineRoom(op) {
		block := lane.Start(lane.Add(id, op, driver.Flags(flags), uint32(len(p))), op, driver.Flags(flags))
		block.Widen(len(p))
		if room := block.Body(op, remote.target()).Inline(len(p)); !room.FillShort(p) {
			copy(room[:len(p)], p)
		}
	} else if err := s.ring.Inline(id, op, driver.Flags(flags), lend(p), remote.target()); err != nil {
		s.refuse(op, id, err)
	}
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
