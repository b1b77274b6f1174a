package mlx5

import (
	"github.com/goverbs/goverbs/internal/abi"
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/mmio"
)

// A recvQueue is a QP's own receive queue. The device takes its WQEs in order,
// and needs no doorbell but the record.
type recvQueue struct {
	ring    ring
	wqeSize uint32
	record  *uint32 // shown, or hidden
	ledger  driver.Ledger

	// A raw packet QP's queue is live from INIT on, yet must receive nothing
	// before RTR. Until then its count goes where the device does not look.
	raw    bool
	shown  *uint32
	hidden uint32
}

func newRecvQueue(s *driver.QPSpec, memory []byte, wqeSize int, r *record) *recvQueue {
	q := &recvQueue{ring: ringOf(memory), wqeSize: uint32(wqeSize), raw: s.Type == driver.RawPacket, shown: &r[abi.Mlx5RcvDBR]}
	q.ledger.Init(int(s.Kernel.Cap.MaxRecvWR))
	q.reset()
	return q
}

func (q *recvQueue) Post(id uint64, buf driver.SGE) error {
	if q.ledger.Room() == 0 {
		return driver.ErrQueueFull
	}
	offset := uint32(q.ledger.Add(driver.Entry{ID: id})) * q.wqeSize
	q.ring.segment(offset).setBuffer(buf)
	if q.wqeSize > segmentSize {
		q.ring.segment(offset + segmentSize).setEnd()
	}
	q.publish()
	return nil
}

func (q *recvQueue) PostList(id uint64, bufs []driver.SGE) error {
	if q.ledger.Room() == 0 {
		return driver.ErrQueueFull
	}
	q.ring.scatter(uint32(q.ledger.Add(driver.Entry{ID: id}))*q.wqeSize, bufs, int(q.wqeSize/segmentSize))
	q.publish()
	return nil
}

func (q *recvQueue) PostMany(receives []driver.Receive) error {
	if q.ledger.Room() < uint64(len(receives)) {
		return driver.ErrQueueFull
	}
	ring, size := q.ring, q.wqeSize
	for i := range receives {
		r := &receives[i]
		offset := uint32(q.ledger.Add(driver.Entry{ID: r.ID})) * size
		ring.segment(offset).setBuffer(r.Buf)
		if size > segmentSize {
			ring.segment(offset + segmentSize).setEnd()
		}
	}
	q.publish()
	return nil
}

// publish hands the new WQEs over. The barrier in Publish keeps the device from
// fetching one that is half written.
func (q *recvQueue) publish() {
	q.ledger.Publish()
	mmio.Publish(q.record, counter(uint32(q.ledger.Next())))
}

// reveal shows the device the receives that were hidden from it.
func (q *recvQueue) reveal() {
	if q.record != q.shown {
		q.record = q.shown
		q.publish()
	}
}

func (q *recvQueue) Outstanding() int { return q.ledger.Outstanding() }

func (q *recvQueue) reset() {
	q.ledger.Reset()
	mmio.Publish(q.shown, 0)
	q.record = q.shown
	if q.raw {
		q.record = &q.hidden
	}
}
