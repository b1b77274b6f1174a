package mlx5

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// The parts of a receive's entry that the kernel's headers leave unnamed.
const (
	slShift      = 24
	slMask       = 0xf
	grhMask      = 3 << 28
	pathBitsMask = 0x7f

	hasVLAN           = 1
	vlanPriorityShift = 13

	// vendorPageFault is the vendor syndrome of a receive that found its
	// on-demand memory paged out.
	vendorPageFault = 0x93
)

// The parts of an entry's last word. In the entry of a request that succeeded,
// whose opcode is zero, successMask leaves the WQE's position and the owner bit.
const (
	opOwnShift  = 24
	ownerBit    = abi.Mlx5CQEOwnerMask << opOwnShift
	successMask = 0xf<<(opOwnShift+opcodeShift) | ownerBit | 0xffff

	_ = uint(-abi.Mlx5CQEReq)
)

// A receiver is what a CQ knows of the receiving side of a QP, or of an XRC SRQ.
type receiver struct {
	own    *recvQueue
	shared *srq
	number uint32
	kind   driver.QPType
}

// An outcome is what became of an entry.
type outcome uint8

const (
	reported  outcome = iota
	swallowed         // it concerned the provider alone
	unmatched
)

// Poll first takes the commonest run of entries, in a loop that makes no call:
// those that each end the oldest request of the send queue that was seen last.
//
//go:nosplit
func (c *cq) Poll(cs []driver.Completion) (int, error) {
	q, n := c.senders.last, 0
	if q == nil {
		return c.pollAny(cs, 0)
	}
	for ; n < len(cs); n++ {
		e := c.ring.entry(c.consumed)
		word := lastWord(e) ^ c.ring.owner(c.consumed)<<opOwnShift
		if word&successMask != uint32(abi.ToBE16(uint16(q.tail))) {
			if word&ownerBit == 0 && word>>(opOwnShift+opcodeShift) != abi.Mlx5CQEInvalid {
				return c.pollAny(cs, n)
			}
			break
		}
		oldest := q.Ledger.Oldest()
		if key(numberAt(e, c.keyOffset)) != c.senders.lastKey || oldest >= q.Ledger.Published() {
			return c.pollAny(cs, n)
		}
		request := q.Ledger.At(oldest)
		if request.Op == driver.OpMarker {
			return c.pollAny(cs, n)
		}
		c.describeSend(q, request, e, &cs[n])
		q.tail += 1 + extraBlocks(request)
		q.Ledger.Pass(oldest)
		c.consumed++
	}
	if n > 0 {
		c.publish()
	}
	return n, nil
}

// pollAny fills the rest of cs, which has n completions.
func (c *cq) pollAny(cs []driver.Completion, n int) (_ int, err error) {
	start := c.consumed - uint32(n)
	for n < len(cs) {
		e := c.ring.entry(c.consumed)
		opcode := c.ring.opcode(c.consumed, e)
		if opcode == abi.Mlx5CQEInvalid {
			break
		}
		if c.consumed != start {
			c.keepUp()
		}
		c.consumed++
		var result outcome
		if opcode == abi.Mlx5CQEReq {
			result = c.sent(e, &cs[n])
		} else {
			result = c.decode(opcode, e, &cs[n])
		}
		if result == reported {
			n++
		} else if result == unmatched {
			err = driver.ErrCorrupt
			break
		}
	}
	if c.consumed != start {
		c.publish()
	}
	return n, err
}

func (c *cq) decode(opcode uint32, e *abi.Mlx5CQE64, out *driver.Completion) outcome {
	switch opcode {
	case abi.Mlx5CQERespSend, abi.Mlx5CQERespSendImm, abi.Mlx5CQERespSendInv, abi.Mlx5CQERespWRImm:
		return c.received(opcode, e, out)
	case abi.Mlx5CQEReqErr:
		result := c.sent(e, out)
		fail(e, out)
		return result
	case abi.Mlx5CQERespErr:
		return c.receiveFailed(e, out)
	default:
		return unmatched
	}
}

func (c *cq) sent(e *abi.Mlx5CQE64, out *driver.Completion) outcome {
	q := c.senders.find(key(numberAt(e, c.keyOffset)))
	if q == nil {
		return unmatched
	}
	request, ok := q.retire(e.WQECounter.Get())
	if !ok {
		return unmatched
	}
	if request.Op == driver.OpMarker {
		return swallowed
	}
	c.describeSend(q, request, e, out)
	return reported
}

func (c *cq) describeSend(q *sendQueue, request driver.Entry, e *abi.Mlx5CQE64, out *driver.Completion) {
	*out = driver.Completion{}
	out.ID, out.Len, out.Op, out.QP = request.ID, request.Len, request.Op, q.number
	out.Timestamp = timestamp(e) & c.timeMask
}

// receiverOf returns nil for an entry that has none.
func (c *cq) receiverOf(e *abi.Mlx5CQE64) *receiver {
	r := c.receivers.find(key(numberAt(e, c.keyOffset)))
	if r == nil && c.keyOffset == cqeQPOffset {
		return c.receivers.all[srqKey(numberAt(e, cqeIndexOffset))]
	}
	return r
}

// retire frees the slot of an entry's receive and starts its completion.
func (r *receiver) retire(e *abi.Mlx5CQE64, out *driver.Completion) (ok bool) {
	*out = driver.Completion{}
	out.Op, out.QP = driver.OpRecv, r.number
	if q := r.own; q != nil {
		out.ID, ok = q.Retire()
		return ok
	}
	if r.kind == driver.XRCRecv {
		out.QP = numberAt(e, cqeQPOffset)
	}
	out.FromSRQ = true
	out.ID, ok = r.shared.retire(e.WQECounter.Get())
	return ok
}

func (c *cq) received(opcode uint32, e *abi.Mlx5CQE64, out *driver.Completion) outcome {
	r := c.receiverOf(e)
	if r == nil || !r.retire(e, out) {
		return unmatched
	}
	out.Len, out.Timestamp = e.ByteCnt.Get(), timestamp(e)&c.timeMask
	if r.kind == driver.RawPacket {
		if checksumOK(e) {
			out.Flags = driver.ChecksumOK
		}
		return reported
	}
	source := e.FlagsRQPN.Get()
	out.SourceQP = source & numberMask
	if !c.ethernet {
		out.SL, out.SourceLID, out.PathBits = uint8(source>>slShift&slMask), e.SLID.Get(), e.MlPath&pathBitsMask
	} else if e.L4L3HdrType&hasVLAN != 0 { // the service level's bits hold the IP version here
		out.SL = uint8(e.VLANInfo.Get() >> vlanPriorityShift)
	}
	switch word := e.Immediate.Get(); opcode {
	case abi.Mlx5CQERespSend:
		out.PKeyIndex = uint16(word)
	case abi.Mlx5CQERespSendImm:
		out.Imm, out.Flags = word, driver.HasImm
	case abi.Mlx5CQERespSendInv:
		out.Imm, out.Flags = word, driver.HasInvalidated
	case abi.Mlx5CQERespWRImm:
		out.Imm, out.Flags, out.Op = word, driver.HasImm, driver.OpRecvWriteImm
	}
	// Other transports' packets can have the header too, but it does not
	// reach the buffer.
	if r.kind == driver.UD {
		out.Flags |= driver.HasHeaderRoom
		if source&grhMask != 0 {
			out.Flags |= driver.HasGRH
		}
	}
	return reported
}

func (c *cq) receiveFailed(e *abi.Mlx5CQE64, out *driver.Completion) outcome {
	r, f := c.receiverOf(e), failure(e)
	switch {
	case r == nil:
	case r.shared != nil && f.Syndrome == abi.Mlx5CQESyndromeRemoteAbortedErr && f.VendorErrSynd == vendorPageFault:
		if r.shared.repost(e.WQECounter.Get()) {
			return swallowed
		}
	case r.retire(e, out):
		fail(e, out)
		return reported
	}
	return unmatched
}

// fail turns a completion into the failure that e reports.
func fail(e *abi.Mlx5CQE64, out *driver.Completion) {
	f := failure(e)
	status, known := statuses[f.Syndrome]
	if !known {
		status = driver.StatusGeneral
	}
	*out = driver.Completion{
		ID: out.ID, QP: out.QP, Op: out.Op, FromSRQ: out.FromSRQ,
		Status: status, Vendor: uint32(f.VendorErrSynd), Driver: driver.ID(abi.DriverMlx5),
	}
}

var statuses = map[uint8]driver.Status{
	abi.Mlx5CQESyndromeLocalLengthErr:       driver.StatusLocalLength,
	abi.Mlx5CQESyndromeLocalQPOpErr:         driver.StatusLocalQPOperation,
	abi.Mlx5CQESyndromeLocalProtErr:         driver.StatusLocalProtection,
	abi.Mlx5CQESyndromeWRFlushErr:           driver.StatusFlushed,
	abi.Mlx5CQESyndromeMWBindErr:            driver.StatusBind,
	abi.Mlx5CQESyndromeBadRespErr:           driver.StatusBadResponse,
	abi.Mlx5CQESyndromeLocalAccessErr:       driver.StatusLocalAccess,
	abi.Mlx5CQESyndromeRemoteInvalReqErr:    driver.StatusRemoteInvalidRequest,
	abi.Mlx5CQESyndromeRemoteAccessErr:      driver.StatusRemoteAccess,
	abi.Mlx5CQESyndromeRemoteOpErr:          driver.StatusRemoteOperation,
	abi.Mlx5CQESyndromeTransportRetryExcErr: driver.StatusRetriesExceeded,
	abi.Mlx5CQESyndromeRNRRetryExcErr:       driver.StatusRNRRetriesExceeded,
	abi.Mlx5CQESyndromeRemoteAbortedErr:     driver.StatusRemoteAborted,
}
