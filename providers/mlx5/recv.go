package mlx5

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/wqe"
)

// A recvQueue is a QP's own receive queue. The device takes its WQEs in order,
// and needs no doorbell but the record.
type recvQueue struct {
	*wqe.RecvLane
	queue.Receives
	put uint64 // receives that are written and not yet handed over

	// A raw packet QP's queue is live from INIT on, yet must receive nothing
	// before RTR. Until then its count goes where the device does not look.
	raw    bool
	shown  *uint32
	hidden uint32
}

func newRecvQueue(s *driver.QPSpec, memory []byte, wqeSize int, r *record) *recvQueue {
	q := &recvQueue{RecvLane: new(wqe.RecvLane), raw: s.Type == driver.RawPacket, shown: &r[abi.Mlx5RcvDBR]}
	q.Receives = queue.ReceivesOn(q)
	q.Init(memory, wqeSize, int(s.Cap.MaxRecvWR))
	q.reset()
	return q
}

func (q *recvQueue) StageWQEs(lane *wqe.RecvLane) {
	q.MoveTo(lane)
	q.RecvLane = lane
}

func (q *recvQueue) Admit(n int) error {
	if _, room := q.Next(); room < uint64(n) {
		return driver.ErrQueueFull
	}
	return nil
}

func (q *recvQueue) Put(id uint64, bufs []driver.SGE) {
	n := q.Posted() + q.put
	q.put++
	*q.ID(n) = id
	q.Ring.Scatter(q.Offset(n), bufs, int(q.Size/segmentSize))
}

func (q *recvQueue) Hand() {
	q.Publish(q.Posted() + q.put)
	q.put = 0
}

// reveal shows the device the receives that were hidden from it.
func (q *recvQueue) reveal() {
	if q.Record != q.shown {
		n, _ := q.Next()
		q.Record = q.shown
		q.Publish(n)
	}
}

func (q *recvQueue) reset() {
	q.Record = q.shown
	q.Reset()
	if q.raw {
		q.Record = &q.hidden
	}
}
