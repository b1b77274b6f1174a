package mlx5

import (
	"errors"
	"fmt"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/wqe"
)

// The functions that write part of a WQE take the offset at which to start, in
// bytes, and return the offset after it. Fields that an operation leaves unused
// keep what the ring held; the device ignores them.

func (q *sendQueue) Address(d driver.Dest) {
	if q.kind == driver.XRCSend {
		q.remoteSRQ = d.QP
		return
	}
	if a, ok := d.AH.(*addressHandle); ok {
		q.destination = a.vector
	}
	q.destination.DqpDCT = abi.ToBE32(d.QP&numberMask | abi.Mlx5ExtendedUDAV)
	if q.kind == driver.DCInitiator {
		*q.destination.Key.DCKey() = abi.ToBE64(d.DCKey)
	} else {
		q.destination.Key.QKey().QKey = abi.ToBE32(d.QKey)
	}
}

func (q *sendQueue) Post(r *driver.Request) error {
	if err := q.Ledger.Admit(r.Flags); err != nil {
		return err
	}
	entry := driver.Entry{ID: r.ID, Len: r.Len, Op: r.Op, Flags: r.Flags}
	switch {
	case q.kind == driver.RawPacket:
		return q.postFrame(entry, r)
	case r.Op == driver.OpBind:
		return q.postBind(entry, &r.Bind)
	case r.Op == driver.OpInvalidate:
		q.postInvalidate(entry, r.Imm)
		return nil
	}
	offset, imm := q.putDestination(q.body()), uint32(0)
	switch r.Op {
	case driver.OpSend:
	case driver.OpSendImm, driver.OpSendInvalidate:
		imm = r.Imm
	case driver.OpWrite, driver.OpRead:
		offset = q.putRemote(offset, r.Remote)
	case driver.OpWriteImm:
		offset, imm = q.putRemote(offset, r.Remote), r.Imm
	case driver.OpFetchAdd, driver.OpCompareSwap:
		offset = q.putOperands(q.putRemote(offset, r.Remote), r)
	default:
		return fmt.Errorf("operation %d on mlx5: %w", r.Op, errors.ErrUnsupported)
	}
	q.finish(entry, imm, q.putData(offset, r.Local, r.Inline))
	return nil
}

// body returns the offset after the next WQE's control segment.
func (q *sendQueue) body() uint32 { return q.Head()*blockSize + segmentSize }

// finish writes the control segment of a WQE that ends at an offset.
func (q *sendQueue) finish(e driver.Entry, imm, end uint32) {
	head := q.Head()
	segments := (end - head*blockSize) / segmentSize
	first := &q.Ring.Block(head)[0]
	first.SetControl(head, e.Op, e.Flags, q.number, segments)
	first.Control().GeneralID = abi.ToBE32(imm)
	if e.Flags&driver.Fence == 0 { // which includes the one that is owed
		first.Control().FmCeSe |= q.fence
	}
	extra := blocksOf(segments) - 1
	e.Flags |= driver.Flags(extra << extraShift)
	q.Ledger.Add(e)
	q.Skew += extra
	q.fence, q.Alone = abi.Mlx5FenceModeNone, false
	if q.laneFits() {
		q.Open()
	}
}

func (q *sendQueue) putDestination(offset uint32) uint32 {
	switch q.kind {
	case driver.UD, driver.DCInitiator:
		*wqe.At[abi.Mlx5AV](q.Ring, offset) = q.destination
		return offset + addressVectorSize
	case driver.XRCSend:
		wqe.At[abi.Mlx5WQEXRCSeg](q.Ring, offset).XRCSRQN = abi.ToBE32(q.remoteSRQ)
		return offset + segmentSize
	default:
		return offset
	}
}

func (q *sendQueue) putRemote(offset uint32, t driver.Target) uint32 {
	q.Ring.Segment(offset).SetRemote(t)
	return offset + segmentSize
}

func (q *sendQueue) putOperands(offset uint32, r *driver.Request) uint32 {
	operands := wqe.At[abi.Mlx5WQEAtomicSeg](q.Ring, offset)
	if r.Op == driver.OpCompareSwap {
		operands.SwapAdd, operands.Compare = abi.ToBE64(r.Swap), abi.ToBE64(r.Operand)
	} else {
		operands.SwapAdd = abi.ToBE64(r.Operand)
	}
	return offset + segmentSize
}

func (q *sendQueue) putData(offset uint32, buffers []driver.SGE, inline []byte) uint32 {
	if size := uint32(len(inline)); size > 0 {
		q.Ring.Segment(offset).SetInlineSize(size)
		q.Ring.Write(offset+inlineHeaderSize, inline)
		return offset + roundUp(inlineHeaderSize+size, segmentSize)
	}
	for _, b := range buffers {
		q.Ring.Segment(offset).SetBuffer(b)
		offset += segmentSize
	}
	return offset
}
