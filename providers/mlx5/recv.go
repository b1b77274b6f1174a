package mlx5

import (
	"github.com/goverbs/goverbs/internal/abi"
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/wqe"
	"github.com/goverbs/goverbs/mmio"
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
	q.Ring, q.Size = wqe.RingOf(memory), uint32(wqeSize)
	q.Ledger.Init(int(s.Kernel.Cap.MaxRecvWR))
	q.reset()
	return q
}

func (q *recvQueue) Lane() *wqe.RecvLane { return &q.RecvLane }

func (q *recvQueue) add(id uint64, bufs ...driver.SGE) {
	q.Ring.Scatter(q.Slot(q.Ledger.Add(driver.Entry{ID: id})), bufs, int(q.Size/segmentSize))
}

func (q *recvQueue) Post(id uint64, buf driver.SGE) error { return q.PostList(id, []driver.SGE{buf}) }

func (q *recvQueue) PostList(id uint64, bufs []driver.SGE) error {
	if q.Ledger.Room() == 0 {
		return driver.ErrQueueFull
	}
	q.add(id, bufs...)
	q.Publish(q.Ledger.Next())
	return nil
}

func (q *recvQueue) PostMany(receives []driver.Receive) error {
	if q.Ledger.Room() < uint64(len(receives)) {
		return driver.ErrQueueFull
	}
	for _, r := range receives {
		q.add(r.ID, r.Buf)
	}
	q.Publish(q.Ledger.Next())
	return nil
}

// reveal shows the device the receives that were hidden from it.
func (q *recvQueue) reveal() {
	if q.Record != q.shown {
		q.Record = q.shown
		q.Publish(q.Ledger.Next())
	}
}

func (q *recvQueue) Outstanding() int { return q.Ledger.Outstanding() }

func (q *recvQueue) reset() {
	q.Ledger.Reset()
	mmio.Publish(q.shown, 0)
	q.Record = q.shown
	if q.raw {
		q.Record = &q.hidden
	}
}
