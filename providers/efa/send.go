package efa

import (
	"fmt"
	"math"

	"github.com/goverbs/goverbs/internal/abi"
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/mmio"
)

// Values of a descriptor's first control byte.
const (
	controlSend   = abi.EFATXMetaDescMetaDescMask | abi.EFASend
	controlRead   = abi.EFATXMetaDescMetaDescMask | abi.EFARDMARead
	controlWrite  = abi.EFATXMetaDescMetaDescMask | abi.EFARDMAWrite
	controlImm    = abi.EFATXMetaDescHasImmMask
	controlInline = abi.EFATXMetaDescInlineMsgMask
)

// controlWhole is the second control byte without its phase: one descriptor is the whole
// request, and it is signalled.
const controlWhole = abi.EFATXMetaDescFirstMask | abi.EFATXMetaDescLastMask | abi.EFATXMetaDescCompReqMask

var errInlineWrite = unsupported("EFA cannot carry a write's data inline")

// sendQueue stages a batch in ordinary memory. The ring on the device may not be written
// further ahead than one doorbell covers, and nothing written there can be taken back.
type sendQueue struct {
	requests
	staged  []mmio.Block
	pending int

	destination struct {
		qp     uint32
		qkey   uint32
		handle uint16
	}
	nothing driver.SGE

	ring     []mmio.Block
	doorbell *uint32
	maxBatch int
}

func (q *sendQueue) Address(d driver.Dest) {
	q.destination.qp, q.destination.qkey = d.QP, d.QKey
	q.destination.handle = d.AH.(*addressHandle).number //nolint:forcetypeassert // uverbs passes only this device's handles.
}

// begin stages the first half of a descriptor and clears the rest. If it cannot, it returns nil,
// and refusal says why. count is the number of buffers, or of inline bytes.
func (q *sendQueue) begin(id uint64, op driver.Op, length uint32, control uint8, count int) *abi.EFATXWQE {
	if q.reclaim() == 0 || q.destination.qp > math.MaxUint16 {
		return nil
	}
	block := &q.staged[q.pending]
	q.pending++
	*block = mmio.Block{}
	w := asDescriptor(block)
	w.Meta.Ctrl1, w.Meta.Ctrl2 = control, controlWhole
	if q.next&uint64(len(q.ring)) != 0 { // an odd lap
		w.Meta.Ctrl2 = controlWhole | abi.EFATXMetaDescPhaseMask
	}
	w.Meta.ReqID, w.Meta.Length = q.add(id, op, length), uint16(count)
	w.Meta.DestQPNum, w.Meta.AH, w.Meta.QKey = uint16(q.destination.qp), q.destination.handle, q.destination.qkey
	return w
}

func (q *sendQueue) refusal() error {
	if q.destination.qp > math.MaxUint16 {
		return fmt.Errorf("the destination's QP number %d is above EFA's limit of %d", q.destination.qp, math.MaxUint16)
	}
	return driver.ErrQueueFull
}

func setBuffer(b *abi.EFATXBufDesc, s driver.SGE) {
	b.Length, b.LKey = s.Len, s.Key&abi.EFATXBufDescLKeyMask
	b.BufAddrLo, b.BufAddrHi = uint32(s.Addr), uint32(s.Addr>>32)
}

func setRDMA(r *abi.EFARDMAReq, local driver.SGE, remote driver.Target) {
	r.RemoteMem.Length, r.RemoteMem.RKey = local.Len, remote.Key
	r.RemoteMem.BufAddrLo, r.RemoteMem.BufAddrHi = uint32(remote.Addr), uint32(remote.Addr>>32)
	setBuffer(&r.LocalMem[0], local)
}

func (q *sendQueue) Transfer(id uint64, op driver.Op, _ driver.Flags, local driver.SGE, remote driver.Target) error {
	control := controlOf(op)
	w := q.begin(id, op, local.Len, control, 1)
	switch {
	case w == nil:
		return q.refusal()
	case control == controlSend:
		setBuffer(&w.Data.SGL()[0], local)
	default:
		setRDMA(w.Data.RDMAReq(), local, remote)
	}
	return nil
}

func (q *sendQueue) Inline(id uint64, op driver.Op, _ driver.Flags, data []byte, _ driver.Target) error {
	if op != driver.OpSend {
		return errInlineWrite
	}
	w := q.begin(id, op, uint32(len(data)), controlSend|controlInline, len(data))
	if w == nil {
		return q.refusal()
	}
	copy(w.Data.InlineData()[:], data)
	return nil
}

// controlOf returns zero for an operation that EFA lacks.
func controlOf(op driver.Op) uint8 {
	switch op {
	case driver.OpSend:
		return controlSend
	case driver.OpRead:
		return controlRead
	case driver.OpWrite:
		return controlWrite
	case driver.OpSendImm:
		return controlSend | controlImm
	case driver.OpWriteImm:
		return controlWrite | controlImm
	default:
		return 0
	}
}

func (q *sendQueue) Post(r *driver.Request) error {
	var w *abi.EFATXWQE
	control := controlOf(r.Op)
	switch {
	case control == 0:
		return unsupported("EFA has only sends, reads and writes")
	case control&^controlImm == controlSend:
		w = q.stageSend(r, control)
	case len(r.Inline) > 0:
		return errInlineWrite
	case len(r.Local) > abi.EFATXDescNumRDMABufs:
		return fmt.Errorf("%d buffers are above EFA's limit of %d for a read or write", len(r.Local), abi.EFATXDescNumRDMABufs)
	default:
		w = q.stageRDMA(r, control)
	}
	if w == nil {
		return q.refusal()
	}
	if control&controlImm != 0 {
		w.Meta.ImmediateData = r.Imm
	}
	return nil
}

func (q *sendQueue) stageSend(r *driver.Request, control uint8) *abi.EFATXWQE {
	count := len(r.Local)
	if len(r.Inline) > 0 {
		control, count = control|controlInline, len(r.Inline)
	}
	w := q.begin(r.ID, r.Op, r.Len, control, count)
	if w != nil {
		copy(w.Data.InlineData()[:], r.Inline)
		for i, local := range r.Local {
			setBuffer(&w.Data.SGL()[i], local)
		}
	}
	return w
}

func (q *sendQueue) stageRDMA(r *driver.Request, control uint8) *abi.EFATXWQE {
	local := q.nothing
	if len(r.Local) > 0 {
		local = r.Local[0]
	}
	w := q.begin(r.ID, r.Op, r.Len, control, 1)
	if w != nil {
		setRDMA(w.Data.RDMAReq(), local, r.Remote)
	}
	return w
}

// Commit rings the doorbell after every maxBatch descriptors, which is all that the device can
// buffer.
func (q *sendQueue) Commit() error {
	batch := q.staged[:q.pending]
	if err := q.admit(len(batch)); err != nil {
		q.Abort()
		return err
	}
	q.pending = 0
	q.publish()
	for count := q.next - uint64(len(batch)); len(batch) > 0; {
		n := min(len(batch), q.maxBatch)
		first := int(count & uint64(len(q.ring)-1))
		count += uint64(n)
		mmio.Push(q.ring, first, batch[:n], q.doorbell, uint32(uint16(count)))
		batch = batch[n:]
	}
	return nil
}

func (q *sendQueue) Abort() {
	for q.pending > 0 {
		q.pending--
		q.cancel(asDescriptor(&q.staged[q.pending]).Meta.ReqID)
	}
}

// Mark has nothing to do, as every request is signalled.
func (*sendQueue) Mark() error { return nil }

// Free has nothing to do, as a batch is staged on the Go heap.
func (*sendQueue) Free() {}
