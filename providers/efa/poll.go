package efa

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/inline"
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

		kind := head.flags() & abi.EFACDescCommonQTypeMask >> queueKindShift
		q := cq.queues.Find(sourceOf(uint32(e.Common.QPNum), kind))
		c := &cs[n]
		if head.flags()&abi.EFACDescCommonUnsolicitedMask != 0 {
			if q == nil || !q.unsolicited {
				return cq.corrupt(n)
			}
			cq.describeUnsolicited(c, e, head)
			n++
			continue
		}
		if q == nil || !q.requests.Holds(head.requestID()) {
			return cq.corrupt(n)
		}
		r := q.requests.At(head.requestID())
		*c = driver.Completion{}
		c.ID, c.QP, c.Op = r.ID, uint32(e.Common.QPNum), r.Op
		switch {
		case head.status() != abi.EFACompStatusOk:
			cq.fail(c, head.status())
		case kind == abi.EFASendQueue:
			c.Len = r.Len
		default:
			cq.describeReceive(c, e, head.flags(), q.recvFlags)
		}

		// This comes last, because it lets a new request overwrite e.
		q.requests.Retire(head.requestID())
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

// describeUnsolicited takes the entry of a write with immediate data that has used up no receive.
func (cq *completionQueue) describeUnsolicited(c *driver.Completion, e *abi.EFARXCDesc, head entryHead) {
	*c = driver.Completion{QP: uint32(e.Common.QPNum), Op: driver.OpRecvWriteImm}
	if head.status() == abi.EFACompStatusOk {
		cq.describeReceive(c, e, head.flags(), driver.Unsolicited)
		return
	}
	c.Flags = driver.Unsolicited
	cq.fail(c, head.status())
}

func (cq *completionQueue) fail(c *driver.Completion, status uint8) {
	fail(c, status)
	cq.failed(*c)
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

// describeReceive has a function literal so that the compiler inlines it.
func (cq *completionQueue) describeReceive(c *driver.Completion, e *abi.EFARXCDesc, flags uint8, always driver.CompletionFlags) {
	inline.Leaf(func() {
		c.Len, c.SourceQP, c.SourceLID, c.Flags = uint32(e.Length), uint32(e.SrcQPNum), e.AH, always
		if flags&abi.EFACDescCommonHasImmMask != 0 {
			c.Imm, c.Flags = e.Imm, always|driver.HasImm
		}
		if flags&abi.EFACDescCommonOpTypeMask == abi.EFARDMAWrite<<operationShift && cq.stride > 1 {
			c.Op = driver.OpRecvWriteImm
			c.Len |= uint32(asLongEntry(e).U.RDMAWrite().LengthHi) << 16
		}
	})
}
