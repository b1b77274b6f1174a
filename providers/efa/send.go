package efa

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/llq"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/mmio"
)

var errInlineWrite = unsupported("EFA cannot carry a write's data inline")

type sendQueue struct {
	*llq.Lane
	workQueue
	depth    uint32
	ring     []mmio.Block
	doorbell *uint32
	maxBatch int // descriptors that the device can buffer between two doorbells
}

// Stage implements [llq.Sender].
func (q *sendQueue) Stage(lane *llq.Lane) {
	lane.Init(q.depth, q.ring, q.doorbell)
	q.Lane, q.requests = lane, &lane.Requests
}

func (q *sendQueue) Address(d driver.Dest) {
	q.Lane.Address(d.AH.(*addressHandle).number, uint16(d.QP), d.QKey) //nolint:forcetypeassert // uverbs passes only this device's handles.

}

// begin stages a descriptor with an empty payload, or returns nil if the queue is full.
func (q *sendQueue) begin(id uint64, op driver.Op, length uint32, h llq.Head) *llq.Descriptor {
	if !q.Open() && !q.Prepare() {
		return nil
	}
	d := q.Start(q.Next(), q.Add(id, op, length), h)
	d.Fields().Data = abi.EFATXWQEData{}
	return d
}

func (q *sendQueue) Transfer(id uint64, op driver.Op, _ driver.Flags, local driver.SGE, remote driver.Target) error {
	if !q.Prepare() { // uverbs comes here when it finds the lane shut.
		return driver.ErrQueueFull
	}
	q.Start(q.Next(), q.Add(id, op, local.Len), llq.OneBuffer(op)).SetPayload(op, local, remote)
	return nil
}

func (q *sendQueue) Inline(id uint64, op driver.Op, _ driver.Flags, data []byte, _ driver.Target) error {
	if op != driver.OpSend {
		return errInlineWrite
	}
	d := q.begin(id, op, uint32(len(data)), llq.HeadSend|llq.HeadInline|llq.Head(len(data))*llq.HeadCount)
	if d == nil {
		return driver.ErrQueueFull
	}
	copy(d.Fields().Data.InlineData()[:], data)
	return nil
}

func (q *sendQueue) Post(r *driver.Request) error {
	var imm llq.Head
	if r.Op == driver.OpSendImm || r.Op == driver.OpWriteImm {
		imm = llq.HeadImm
	}
	var d *llq.Descriptor
	switch r.Op {
	case driver.OpSend, driver.OpSendImm:
		d = q.stageSend(r, llq.HeadSend|imm)
	case driver.OpRead, driver.OpWrite, driver.OpWriteImm:
		if len(r.Inline) > 0 {
			return errInlineWrite
		}
		d = q.stageRDMA(r, llq.OneBuffer(r.Op)|imm)
	default:
		return unsupported("EFA has only sends, reads and writes")
	}
	if d == nil {
		return driver.ErrQueueFull
	}
	if imm != 0 {
		d.Fields().Meta.ImmediateData = r.Imm
	}
	return nil
}

func (q *sendQueue) stageSend(r *driver.Request, h llq.Head) *llq.Descriptor {
	if len(r.Local) == 0 { // An empty send too: that is the form in which libfabric posts one.
		h |= llq.HeadInline
	}
	d := q.begin(r.ID, r.Op, r.Len, h|llq.Head(len(r.Local)+len(r.Inline))*llq.HeadCount)
	if d == nil {
		return nil
	}
	payload := &d.Fields().Data
	copy(payload.InlineData()[:], r.Inline)
	for i, s := range r.Local {
		b := &payload.SGL()[i]
		b.Length, b.LKey = s.Len, s.Key&abi.EFATXBufDescLKeyMask
		b.BufAddrLo, b.BufAddrHi = uint32(s.Addr), uint32(s.Addr>>32)
	}
	return d
}

// stageRDMA relies on uverbs to hold a request to the one buffer that Info announces.
func (q *sendQueue) stageRDMA(r *driver.Request, h llq.Head) *llq.Descriptor {
	local := q.nothing
	if len(r.Local) > 0 {
		local = r.Local[0]
	}
	d := q.begin(r.ID, r.Op, r.Len, h)
	if d != nil {
		d.SetPayload(r.Op, local, r.Remote)
	}
	return d
}

func (q *sendQueue) Commit() error {
	if err := q.admit(q.Pending()); err != nil {
		q.Abort()
		return err
	}
	q.Push(q.maxBatch)
	return nil
}

// Mark has nothing to do, as every request is signalled.
func (*sendQueue) Mark() error { return nil }

// Free has nothing to do, as a batch is staged on the Go heap.
func (*sendQueue) Free() {}
