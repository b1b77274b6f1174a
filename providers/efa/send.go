package efa

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/llq"
	"github.com/goverbs/goverbs/mmio"
)

var errInlineWrite = unsupported("EFA cannot carry a write's data inline")

// A sendQueue takes the requests that package uverbs has not staged in the lane itself.
type sendQueue struct {
	*llq.Lane
	workQueue

	// What the lane is made from.
	depth, maxBatch int
	ring            []mmio.Block
	doorbell        *uint32
}

// Stage implements [llq.Sender].
func (q *sendQueue) Stage(lane *llq.Lane) {
	lane.Init(q.depth, q.ring, q.doorbell, q.maxBatch)
	q.Lane, q.requests = lane, &lane.Pool
}

func (q *sendQueue) Address(d driver.Dest) {
	q.Lane.Address(d.AH.(*addressHandle).number, uint16(d.QP), d.QKey) //nolint:forcetypeassert // uverbs passes only this device's handles.
}

// Post relies on uverbs to hold a request to the buffers that Info announces.
func (q *sendQueue) Post(r *driver.Request) error {
	var imm uint32
	switch r.Op {
	case driver.OpSendImm, driver.OpWriteImm:
		imm = r.Imm
	case driver.OpSend, driver.OpWrite, driver.OpRead:
	default:
		return unsupported("EFA has only sends, reads and writes")
	}
	switch {
	case len(r.Inline) > 0 && !r.Op.IsSend():
		return errInlineWrite
	case !q.Admits():
		return driver.ErrQueueFull
	case len(r.Local) == 0 && r.Op.IsSend(): // An empty send too: that is the form in which libfabric posts one.
		q.Start(r.ID, r.Op, r.Len, llq.HeadInline|llq.Head(len(r.Inline))*llq.HeadCount, imm).SetInline(r.Inline)
	case len(r.Local) == 0:
		q.Start(r.ID, r.Op, 0, llq.HeadCount, imm).SetPayload(r.Op, q.nothing, r.Remote)
	default:
		d := q.Start(r.ID, r.Op, r.Len, llq.Head(len(r.Local))*llq.HeadCount, imm)
		if d.SetPayload(r.Op, r.Local[0], r.Remote); len(r.Local) > 1 {
			d.SetBuffer(1, r.Local[1])
		}
	}
	return nil
}

func (q *sendQueue) Commit() error {
	if err := q.admit(int(q.Pending())); err != nil {
		q.Abort()
		return err
	}
	q.Lane.Commit()
	return nil
}

// Mark has nothing to do, as every request is signalled.
func (*sendQueue) Mark() error { return nil }

// Freer has nothing to free, as a batch is staged on the Go heap.
func (*sendQueue) Freer() func() { return func() {} }
