package efa

import (
	"github.com/goverbs/goverbs/internal/abi"
	"github.com/goverbs/goverbs/internal/driver"
)

// Where the masks of a completion's flags start.
const (
	queueKindShift = 1
	operationShift = 4
)

// Poll empties the sub-CQs in turn. Each call starts with the one after that at which the last
// stopped, so that a busy sub-CQ cannot starve the others.
func (cq *completionQueue) Poll(cs []driver.Completion) (n int, err error) {
	before, at := cq.consumed, cq.first
	for range cq.subs {
		sub := &cq.subs[at]
		if at++; at == len(cq.subs) {
			at = 0
		}
		if _, _, ok := sub.peek(); ok {
			if n, err = cq.drain(sub, cs, n); n == len(cs) || err != nil {
				break
			}
		}
	}
	cq.first = at
	if cq.doorbell != nil && cq.consumed != before {
		cq.ringDoorbell(0)
	}
	return n, err
}

// peek returns the next entry, and whether the device has written it. The phase bit is set on
// even laps.
func (s *subCQ) peek() (*abi.EFARXCDesc, entryHead, bool) {
	size := uint32(len(s.entries))
	e := &s.entries[s.next&(size-1)]
	head := loadHead(e)
	return e, head, (head.flags()&abi.EFACDescCommonPhaseMask != 0) == (s.next&size == 0)
}

// drain fills cs from index n on, and returns how far it got.
func (cq *completionQueue) drain(sub *subCQ, cs []driver.Completion, n int) (int, error) {
	for ; n < len(cs); n++ {
		e, head, ok := sub.peek()
		if !ok {
			break
		}
		sub.next += cq.stride
		cq.consumed++

		qp, kind := uint32(e.Common.QPNum), head.flags()&abi.EFACDescCommonQTypeMask>>queueKindShift
		q := cq.queue(qp, kind)
		if q == nil || head.flags()&abi.EFACDescCommonUnsolicitedMask != 0 {
			return n, driver.ErrCorrupt
		}
		r := q.requests.Find(head.requestID())
		if r == nil {
			return n, driver.ErrCorrupt
		}
		c := &cs[n]
		*c = driver.Completion{}
		c.ID, c.QP, c.Op = r.ID, qp, r.Op()
		switch {
		case head.status() != abi.EFACompStatusOk:
			fail(c, head.status())
		case kind == abi.EFASendQueue:
			c.Len = r.Len()
		default:
			cq.describeReceive(c, e, head.flags(), q.recvFlags)
		}
		// This comes last, because it lets a new request overwrite both r and e.
		q.requests.Retire(r, head.requestID())
		if q.budget != nil {
			q.budget.refund(1)
		}
	}
	return n, nil
}

func (cq *completionQueue) queue(qp uint32, kind uint8) *workQueue {
	if place := cq.place(qp, kind); place < len(cq.queues) {
		if q := cq.queues[place]; q != nil && q.qp == qp {
			return q
		}
	}
	return nil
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
