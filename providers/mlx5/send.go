package mlx5

import (
	"errors"
	"fmt"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/wqe"
)

// A sendQueue takes the requests that package uverbs has not written to the lane itself: those that are rare, and
// those that come at an unusual moment.
type sendQueue struct {
	*wqe.SendLane
	kind       driver.QPType
	linkHeader int    // bytes of a raw frame that must be in its WQE
	rungFence  uint64 // the FenceAt that Abort goes back to
	memory     []byte
}

func (q *qp) newSendQueue(s *driver.QPSpec, memory []byte) *sendQueue {
	lane := &wqe.SendLane{Ring: wqe.RingOf(memory), Record: &q.record[abi.Mlx5SndDBR], Register: &q.register.Register}
	switch s.Type {
	case driver.UD, driver.DCInitiator:
		lane.DestinationSize = addressVectorSize
	case driver.XRCSend:
		lane.DestinationSize = segmentSize
	default:
	}
	lane.Init(int(s.Cap.MaxSendWR))
	return &sendQueue{SendLane: lane, kind: s.Type, linkHeader: q.device.Description.MinRawHeader, memory: q.memory}
}

func (q *sendQueue) StageWQEs(lane *wqe.SendLane) {
	q.MoveTo(lane)
	q.SendLane = lane
}

func (q *sendQueue) Address(d driver.Dest) {
	a, _ := d.AH.(*addressHandle)
	switch q.kind {
	case driver.XRCSend:
		q.Destination[0][0] = uint64(abi.ToBE32(d.QP)) // the first field of the segment
	case driver.DCInitiator:
		q.SendLane.Address(&a.vector, d.QP, d.DCKey)
	default:
		q.SendLane.Address(&a.vector, d.QP, uint64(d.QKey)<<32)
	}
}

func (q *sendQueue) Post(r *driver.Request) error {
	if err := q.Admit(r.Flags); err != nil {
		return err
	}
	entry := queue.Entry{ID: r.ID, Len: r.Len, Op: r.Op, Flags: r.Flags}
	switch {
	case q.kind == driver.RawPacket:
		return q.postFrame(entry, r)
	case r.Op == driver.OpBind:
		return q.postBind(entry, &r.Bind)
	case r.Op == driver.OpInvalidate:
		q.postInvalidate(entry, r.Imm)
		return nil
	case r.Op == driver.OpUnknown || r.Op > driver.OpCompareSwap:
		return fmt.Errorf("operation %d on mlx5: %w", r.Op, errors.ErrUnsupported)
	}
	offset, imm := q.Start(r.Op, r.Remote), uint32(0)
	switch r.Op {
	case driver.OpSendImm, driver.OpSendInvalidate, driver.OpWriteImm:
		imm = r.Imm
	case driver.OpFetchAdd, driver.OpCompareSwap:
		q.Ring.Segment(offset).SetOperands(r.Op, r.Operand, r.Swap)
		offset += segmentSize
	default:
	}
	q.finish(entry, wqe.OpcodeOf(r.Op), imm, q.putData(offset, r.Local, r.Inline))
	return nil
}

func (q *sendQueue) putData(offset uint32, buffers []driver.SGE, inline []byte) uint32 {
	if len(inline) > 0 {
		return q.PutInline(offset, inline)
	}
	for _, b := range buffers {
		offset = q.PutBuffer(offset, b)
	}
	return offset
}

// finish adds the fence that the request owes, unless it has the stronger one that a caller asks for.
func (q *sendQueue) finish(e queue.Entry, opcode wqe.Opcode, imm, end uint32) {
	owed := q.OwesFence() && e.Flags&driver.Fence == 0
	if control := q.Finish(e, opcode, imm, end); owed {
		control.Control().FmCeSe |= abi.Mlx5FenceModeInitiatorSmall
	}
}

// fenceNext makes the next request wait for the one that was just added.
func (q *sendQueue) fenceNext() {
	if q.FenceAt <= q.Posted() {
		q.rungFence = q.FenceAt
	}
	q.FenceAt = q.Next()
	q.Close()
}

func (q *sendQueue) Commit() error {
	q.SendLane.Commit()
	return nil
}

func (q *sendQueue) Abort() {
	if q.FenceAt > q.Posted() {
		q.FenceAt = q.rungFence
	}
	q.SendLane.Abort()
}

func (q *sendQueue) Mark() error {
	if !q.NeedsMarker() {
		return nil
	}
	q.finish(queue.Entry{Op: driver.OpMarker}, abi.Mlx5OpcodeNop, 0, q.Body())
	return q.Commit()
}

func (q *sendQueue) Freer() func() {
	memory := q.memory
	return func() { kernel.Unmap(memory) }
}
