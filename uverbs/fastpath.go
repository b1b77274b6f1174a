package uverbs

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
	"github.com/goverbs/goverbs/internal/llq"
	"github.com/goverbs/goverbs/internal/wqe"
)

// The commonest requests are checked and written here, in the caller's own code:
// a call would add a third to their time. The compiler inlines a function literal
// that is called once at ten times the size that it allows a method, hence the
// wrapping; "make inlined" tells when one has outgrown that. Whatever is
// unusual or wrong falls through to request.go, which explains errors.

// To addresses the requests that follow. A batch on a QP of type UD, SRD,
// XRCSend or DCInitiator starts with it, and may call it again.
func (b Batch) To(dest Dest) {
	func() {
		if s, ah := b.sender, dest.AH; b.live() && s.reaches(ah, dest.QP|dest.SRQ) && s.staging.InUse() {
			s.open = opSet(s.allowed.Load())
			s.staging.Address(ah.number, uint16(dest.QP), dest.QKey)
			return
		}
		b.to(dest.AH, dest.QP, dest.QKey, dest.SRQ, dest.DCKey)
	}()
}

// reaches reports whether a destination is plainly sound.
func (s *sender) reaches(ah *AH, numbers uint32) bool {
	return ah != nil && !s.slowCommit && latch.Peek(&ah.pd) == s.pd && numbers < s.destNumbers
}

// to takes a Dest apart, since one of five fields would not stay in registers.
func (b Batch) to(ah *AH, qp, qkey, srq uint32, dcKey uint64) {
	switch s := b.sender; {
	case !b.live() || s.err != nil:
	case s.reaches(ah, qp|srq):
		s.open = opSet(s.allowed.Load())
		s.ring.Address(driver.Dest{AH: ah.handle, QP: qp, QKey: qkey, DCKey: dcKey})
	default:
		s.address(&Dest{AH: ah, QP: qp, QKey: qkey, SRQ: srq, DCKey: dcKey})
	}
}

// Send sends the buffers as one message, into the peer's oldest receive.
func (b Batch) Send(id uint64, flags Flags, bufs ...Local) {
	func() {
		const op = driver.OpSend
		if s := b.sender; b.live() && len(bufs) == 1 {
			if l := bufs[0]; l.fits(s.pd, s.fastLen[op]) {
				if lane := s.lane; lane.Takes(driver.Flags(flags)) {
					lane.Start(lane.Add(id, op, driver.Flags(flags), uint32(l.length)), op, driver.Flags(flags)).Body(op, driver.Target{}).SetBuffer(l.sge())
					return
				}
				if staging := &s.staging; flags == 0 && staging.Open() && s.open.has(op) {
					staging.Start(staging.Next(), staging.Add(id, op, uint32(l.length)), llq.OneBuffer(op)).SetPayload(op, l.sge(), driver.Target{})
					return
				}
			}
		}
		b.transfer(id, op, flags, Remote{length: anywhere}, bufs)
	}()
}

// Write copies the buffers to the start of to. The peer is not told.
func (b Batch) Write(id uint64, to Remote, flags Flags, bufs ...Local) {
	func() {
		const op = driver.OpWrite
		if s := b.sender; b.live() && len(bufs) == 1 {
			if l := bufs[0]; l.fits(s.pd, s.fastLen[op]) && l.length <= to.length {
				if lane := s.lane; lane.Takes(driver.Flags(flags)) {
					lane.Start(lane.Add(id, op, driver.Flags(flags), uint32(l.length)), op, driver.Flags(flags)).Body(op, to.target()).SetBuffer(l.sge())
					return
				}
				if staging := &s.staging; flags == 0 && staging.Open() && s.open.has(op) {
					staging.Start(staging.Next(), staging.Add(id, op, uint32(l.length)), llq.OneBuffer(op)).SetPayload(op, l.sge(), to.target())
					return
				}
			}
		}
		b.transfer(id, op, flags, to, bufs)
	}()
}

// Read fills the buffers from the start of from. The peer is not told.
func (b Batch) Read(id uint64, from Remote, flags Flags, bufs ...Local) {
	func() {
		const op = driver.OpRead
		if s := b.sender; b.live() && len(bufs) == 1 {
			if l := bufs[0]; l.fits(s.pd, s.fastLen[op]) && l.length <= from.length && l.writable() {
				if lane := s.lane; lane.Takes(driver.Flags(flags)) && s.open.has(op) {
					lane.Start(lane.Add(id, op, driver.Flags(flags), uint32(l.length)), op, driver.Flags(flags)).Body(op, from.target()).SetBuffer(l.sge())
					return
				}
				if staging := &s.staging; flags == 0 && staging.Open() && s.open.has(op) {
					staging.Start(staging.Next(), staging.Add(id, op, uint32(l.length)), llq.OneBuffer(op)).SetPayload(op, l.sge(), from.target())
					return
				}
			}
		}
		b.transfer(id, op, flags, from, bufs)
	}()
}

// transfer takes a send, write or read that no lane took.
func (b Batch) transfer(id uint64, op driver.Op, flags Flags, remote Remote, bufs []Local) {
	s := b.sender
	if !b.live() || len(bufs) != 1 || !s.takes(op, flags) || bufs[0].length > remote.length ||
		!bufs[0].fits(s.pd, s.fastLen[op%opSlots]) || op == driver.OpRead && !bufs[0].writable() {
		b.buffered(id, op, flags, remote, 0, bufs)
	} else if err := s.ring.Transfer(id, op, driver.Flags(flags), bufs[0].sge(), remote.target()); err != nil {
		s.refuse(op, id, err)
	}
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

// efaNumber returns the number by which EFA's descriptors name an address handle, or zero.
func efaNumber(ah driver.AH) uint16 {
	if destination, ok := ah.(llq.Destination); ok {
		return destination.Number()
	}
	return 0
}
