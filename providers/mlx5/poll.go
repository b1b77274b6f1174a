package mlx5

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/inline"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/wqe"
)

// The parts of a receive's entry that the kernel's headers leave unnamed.
const (
	slShift           = 24
	slMask            = 0xf
	grhMask           = 3 << 28
	pathBitsMask      = 0x7f
	hasVLAN           = 1
	vlanPriorityShift = 13

	// These bits of the last byte say that the message lies in the entry's first 32 bytes, or in the 64 before it.
	scattered32 = 1 << 2
	scattered64 = 1 << 3
)

// opOwnShift is where an entry's last word has the byte with its opcode and its owner bit.
const opOwnShift = 24

// A receiver is what a CQ knows of the receiving side of a QP, or of an XRC SRQ.
type receiver struct {
	own       *wqe.RecvLane
	shared    *srq
	number    uint32
	kind      driver.QPType
	onFirstCQ bool // of the SRQ
}

// An outcome is what became of an entry.
type outcome uint8

const (
	reported  outcome = iota
	swallowed         // it concerned the provider alone
	unmatched
)

//go:nosplit
func (c *cq) Poll(cs []driver.Completion) (n int, err error) {
	start := c.consumed
	for n < len(cs) {
		e := c.ring.entry(c.consumed)
		opcode := c.ring.opcode(c.consumed, e)
		if opcode == abi.Mlx5CQEInvalid {
			break
		}
		c.keepUp()
		c.consumed++

		out, result := &cs[n], reported
		switch {
		case opcode == abi.Mlx5CQEReq:
			if !c.sentInOrder(e, out) {
				result = c.sent(e, out)
			}
		case opcode <= abi.Mlx5CQERespSendInv:
			result = c.received(opcode, e, out)
		default:
			result = c.decodeFailure(opcode, e, out)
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

// sentInOrder takes the entry if it ends the oldest request of its queue, as most do. The function literal lets the
// compiler inline it.
func (c *cq) sentInOrder(e *abi.Mlx5CQE64, out *driver.Completion) (taken bool) {
	inline.Leaf(func() {
		found := c.senders.Find(numberAt(e, c.keyOffset))
		if found == nil {
			return
		}
		q := *found
		oldest := q.Oldest()
		if oldest >= q.Posted() || e.WQECounter.Get() != uint16(q.Tail) {
			return
		}
		if request := q.At(oldest); request.Op != driver.OpMarker {
			c.describeSend(q, request, e, out)
			q.Tail += 1 + wqe.ExtraBlocks(request)
			q.Pass(oldest)
			taken = true
		}
	})
	return taken
}

func (c *cq) sent(e *abi.Mlx5CQE64, out *driver.Completion) outcome {
	found := c.senders.Find(numberAt(e, c.keyOffset))
	if found == nil {
		return unmatched
	}
	request, ok := (*found).RetireAt(e.WQECounter.Get())
	if !ok {
		return unmatched
	}
	if request.Op == driver.OpMarker {
		return swallowed
	}
	c.describeSend(*found, request, e, out)
	return reported
}

func (c *cq) describeSend(q *wqe.SendLane, request queue.Entry, e *abi.Mlx5CQE64, out *driver.Completion) {
	*out = driver.Completion{}
	out.ID, out.Len, out.Op, out.QP = request.ID, request.Len, request.Op, q.Number
	out.Timestamp = timestamp(e) & c.timeMask
}

// receiverOf returns nil for an entry that has none.
func (c *cq) receiverOf(e *abi.Mlx5CQE64) (r *receiver) {
	inline.Leaf(func() {
		if r = c.receivers.Find(numberAt(e, c.keyOffset)); r == nil && c.keyOffset == cqeQPOffset {
			r = c.receivers.Find(uint32(srqKey(numberAt(e, cqeIndexOffset))))
		}
	})
	return r
}

// retire frees the slot of an entry's receive and starts its completion.
func (r *receiver) retire(e *abi.Mlx5CQE64, out *driver.Completion) (ok bool) {
	inline.Leaf(func() {
		*out = driver.Completion{}
		out.Op, out.QP = driver.OpRecv, r.number
		if r.own != nil {
			out.ID, ok = r.own.Retire()
		} else if i := e.WQECounter.Get(); r.shared.holds(i) {
			out.ID, out.FromSRQ, ok = r.shared.retire(i, r.onFirstCQ), true, true
			if r.kind == driver.XRCRecv {
				out.QP = numberAt(e, cqeQPOffset)
			}
		}
	})
	return ok
}

//go:nosplit
func (c *cq) received(opcode uint32, e *abi.Mlx5CQE64, out *driver.Completion) outcome {
	r := c.receiverOf(e)
	if r == nil {
		return unmatched
	}
	if e.OpOwn&(scattered32|scattered64) != 0 {
		return c.receivedInEntry(r, opcode, e, out)
	}
	if !r.retire(e, out) {
		return unmatched
	}
	c.describeMessage(opcode, e, out)
	if r.kind == driver.RawPacket {
		if out.PKeyIndex = 0; checksumOK(e) {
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

// describeMessage reads the fields in the second half of a receive's entry.
func (c *cq) describeMessage(opcode uint32, e *abi.Mlx5CQE64, out *driver.Completion) {
	inline.Leaf(func() {
		out.Len, out.Timestamp = e.ByteCnt.Get(), timestamp(e)&c.timeMask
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
	})
}

// receivedInEntry copies a short message to the buffers of its receive, before their WQE is freed.
func (c *cq) receivedInEntry(r *receiver, opcode uint32, e *abi.Mlx5CQE64, out *driver.Completion) outcome {
	q, data := r.own, c.ring.carried(c.consumed-1, e)
	if q == nil || q.Outstanding() == 0 || int(e.ByteCnt.Get()) > len(data) {
		return unmatched
	}
	data = data[:e.ByteCnt.Get()]
	status := driver.StatusSuccess
	for at := uint32(0); len(data) > 0 && status == driver.StatusSuccess; at += segmentSize {
		to, listed := q.Ring.Segment(q.Offset(q.Oldest()) + at).Buffer()
		n := min(len(data), int(to.Len))
		if !listed || at == q.Size {
			status = driver.StatusLocalLength
		} else if !c.scatter(to, data[:n]) {
			status = driver.StatusLocalProtection
		}
		data = data[n:]
	}
	r.retire(e, out)
	if status == driver.StatusSuccess {
		c.describeMessage(opcode, e, out)
	} else {
		c.fail(out, status, 0)
	}
	return reported
}

// carried returns the room for a message in entry n, which is at e.
func (r *cqRing) carried(n uint32, e *abi.Mlx5CQE64) []byte {
	if e.OpOwn&scattered64 != 0 && r.stride > cqeSize {
		return wqe.At[[cqeSize]byte](r.Ring, n*r.stride)[:]
	}
	return kernel.Bytes(e)[:cqeSize/2]
}
