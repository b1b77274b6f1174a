package rxe

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// putReceive fills the slot at index.
func (r *ring) putReceive(index uint32, tag uint64, bufs []driver.SGE) {
	var total uint32
	for _, buf := range bufs {
		total += buf.Len
	}
	wqe, tail := r.recvWQE(index)
	*wqe = abi.RxeRecvWQE{WRID: tag, DMA: abi.RxeDMAInfo{Length: total, Resid: total, NumSGE: putSGEs(tail, bufs)}}
}

// A recvQueue is a QP's own receive queue.
type recvQueue struct {
	ring   ring
	ledger driver.Ledger
	qp     *qp
}

func (q *recvQueue) Post(id uint64, buf driver.SGE) error { return q.PostList(id, []driver.SGE{buf}) }

func (q *recvQueue) PostList(id uint64, bufs []driver.SGE) error {
	if q.ledger.Room() == 0 {
		return driver.ErrQueueFull
	}
	index := q.ring.producer()
	q.put(index, id, bufs)
	q.publish(index + 1)
	return nil
}

func (q *recvQueue) PostMany(receives []driver.Receive) error {
	if q.ledger.Room() < uint64(len(receives)) {
		return driver.ErrQueueFull
	}
	index := q.ring.producer()
	for _, r := range receives {
		q.put(index, r.ID, []driver.SGE{r.Buf})
		index++
	}
	q.publish(index)
	return nil
}

func (q *recvQueue) put(index uint32, id uint64, bufs []driver.SGE) {
	q.ring.putReceive(index, tagRecv|q.ledger.Add(driver.Entry{ID: id, Op: driver.OpRecv}), bufs)
}

func (q *recvQueue) publish(index uint32) {
	q.ledger.Publish()
	q.ring.produce(index)
	if q.qp.failed.Load() {
		q.qp.flushReceives()
	}
}

func (q *recvQueue) Outstanding() int { return q.ledger.Outstanding() }
