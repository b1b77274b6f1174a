package efa

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// Where the masks of a completion's flags start.
const (
	queueKindShift = 1
	operationShift = 4
)

// Poll empties the sub-CQs in turn. Each call starts with the one after that at which the last
// stopped, so that a busy sub-CQ cannot starve the others.
//
//go:nosplit
func (cq *completionQueue) Poll(cs []driver.Completion) (int, error) {
	sub, n := cq.first, 0
	for last := sub; n < len(cs); {
		e := sub.entry()
		head := loadHead(e)
		if !sub.written(head) {
			if sub.following == last {
				break
			}
			sub = sub.following
			continue
		}
		sub.next += cq.stride

		source := sourceOf(uint32(e.Common.QPNum), head.flags())
		if source != cq.lastSource && !cq.turnTo(source) {
			return cq.corrupt(n)
		}
		q := cq.last
		r, ok := q.requests.Find(head.requestID())
		if !ok {
			return cq.corrupt(n)
		}
		c := &cs[n]
		*c = driver.Completion{}
		c.ID, c.QP, c.Op = r.ID, q.qp, r.Op()
		switch {
		case head.status() != abi.EFACompStatusOk:
			fail(c, head.status())
		case source.kind() == abi.EFASendQueue:
			c.Len = r.Len()
		default:
			cq.describeReceive(c, e, head.flags(), q.recvFlags)
		}
		// This comes last, because it lets a new request overwrite both r and e.
		q.requests.Retire(r, head.requestID())
		if q.budget != nil {
			q.budget.refund(1)
		}
		n++
	}
	if sub.following != cq.first {
		cq.first = sub.following
	}
	cq.consume(n)
	return n, nil
}

// corrupt ends a poll that has n completions at an entry that matches no request.
func (cq *completionQueue) corrupt(n int) (int, error) {
	cq.consume(n + 1)
	return n, driver.ErrCorrupt
}

func (cq *completionQueue) consume(n int) {
	cq.consumed += uint16(n)
	if cq.doorbell != nil && n > 0 {
		cq.ringDoorbell(0)
	}
}

// written reports whether the device has written the next entry. It sets the phase bit on even laps.
func (s *subCQ) written(head entryHead) bool {
	return (head.flags()&abi.EFACDescCommonPhaseMask != 0) == (s.next&uint32(len(s.entries)) == 0)
}

// A source is a QP's number above the flags of an entry that tell its queue.
type source uint32

// noSource matches no entry.
const noSource = ^source(0)

func sourceOf(qp uint32, flags uint8) source {
	return source(qp<<8 | uint32(flags&(abi.EFACDescCommonQTypeMask|abi.EFACDescCommonUnsolicitedMask)))
}

func (s source) kind() uint8 { return uint8(s) >> queueKindShift }

// turnTo makes s the last source, if it has a queue. Completions come in runs.
func (cq *completionQueue) turnTo(s source) bool {
	qp := uint32(s >> 8)
	place := cq.place(qp, s.kind())
	if s&abi.EFACDescCommonUnsolicitedMask != 0 || place >= len(cq.queues) || cq.queues[place] == nil || cq.queues[place].qp != qp {
		return false
	}
	cq.lastSource, cq.last = s, cq.queues[place]
	return true
}

func (cq *completionQueue) describeReceive(c *driver.Completion, e *abi.EFARXCDesc, flags uint8, always driver.CompletionFlags) {
	c.Len, c.SourceQP, c.SourceLID, c.Flags = uint32(e.Length), uint32(e.SrcQPNum), e.AH, always
	if flags&abi.EFACDescCommonHasImmMask != 0 {
		c.Imm, c.Flags = e.Imm, always|driver.HasImm
	}
	if flags&abi.EFACDescCommonOpTypeMask == abi.EFARDMAWrite<<operationShift && cq.stride > 1 {
		c.Op = driver.OpRecvWriteImm
		c.Len |= uint32(asLongEntry(e).U.RDMAWrite().LengthHi) << 16
	}
}
