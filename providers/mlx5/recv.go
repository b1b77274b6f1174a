package mlx5

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/wqe"
)

// A recvQueue is a QP's own receive queue. The device takes its WQEs in order,
// and needs no doorbell but the record.
type recvQueue struct {
	wqe.RecvLane

	// A raw packet QP's queue is live from INIT on, yet must receive nothing
	// before RTR. Until then its count goes where the device does not look.
	raw    bool
	shown  *uint32
	hidden uint32
}

func newRecvQueue(s *driver.QPSpec, memory []byte, wqeSize int, r *record) *recvQueue {
	q := &recvQueue{raw: s.Type == driver.RawPacket, shown: &r[abi.Mlx5RcvDBR]}
	q.Init(memory, wqeSize, int(s.Cap.MaxRecvWR))
	q.reset()
	return q
}

func (q *recvQueue) Lane() *wqe.RecvLane { return &q.RecvLane }

func (q *recvQueue) put(n, id uint64, bufs ...driver.SGE) {
	*q.ID(n) = id
	q.Ring.Scatter(q.Offset(n), bufs, int(q.Size/segmentSize))
}

func (q *recvQueue) Post(id uint64, buf driver.SGE) error { return q.PostList(id, []driver.SGE{buf}) }

func (q *recvQueue) PostList(id uint64, bufs []driver.SGE) error {
	n, room := q.Next()
	if room == 0 {
		return driver.ErrQueueFull
	}
	q.put(n, id, bufs...)
	q.Publish(n + 1)
	return nil
}

func (q *recvQueue) PostMany(receives []driver.Receive) error {
	n, room := q.Next()
	if room < uint64(len(receives)) {
		return driver.ErrQueueFull
	}
	for _, r := range receives {
		q.put(n, r.ID, r.Buf)
		n++
	}
	q.Publish(n)
	return nil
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
