package siw

import (
	"errors"
	"math"
	"sync"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// A recvRing is the kernel's side of a receive queue. The kernel frees a slot as it takes the receive, which is before
// that completes.
type recvRing struct {
	ring     ring[abi.SiwRQE]
	headers  ring[header] // of the receives that were put and not handed over
	mappings queue.Mappings
}

func (r *recvRing) open(key uint64, entries uint32, depth int) {
	r.ring = mapRing[abi.SiwRQE](&r.mappings, "receive queue", key, entries, depth, 0)
	r.headers = make([]header, len(r.ring))
}

func (r *recvRing) put(n, tag uint64, bufs []driver.SGE) {
	wqe := r.ring.at(n)
	wqe.ID = tag
	putSGEs(&wqe.SGE, bufs)
	*r.headers.at(n) = wqeHeader(0, len(bufs), 0)
}

func (r *recvRing) hand(first, end uint64) {
	for n := first; n < end; n++ {
		r.headers.at(n).publish(&r.ring.at(n).Flags)
	}
}

// A recvQueue is a QP's own receive queue.
type recvQueue struct {
	queue.Receives
	recvRing
	ledger queue.Ledger
	qp     *qp
}

func newRecvQueue(q *qp, depth int, m queue.Mappings, resp *abi.SiwUrespCreateQP) *recvQueue {
	r := &recvQueue{qp: q, recvRing: recvRing{mappings: m}}
	r.Receives = queue.ReceivesOn(r)
	r.open(resp.RQKey, resp.NumRqe, depth)
	r.ledger.Init(depth)
	return r
}

func (r *recvQueue) Admit(n int) error {
	if r.ledger.Room() < uint64(n) {
		return driver.ErrQueueFull
	}
	return nil
}

func (r *recvQueue) Put(id uint64, bufs []driver.SGE) {
	n := r.ledger.Add(queue.Entry{ID: id, Op: driver.OpRecv})
	r.put(n, tagRecv|n, bufs)
}

func (r *recvQueue) Hand() {
	first := r.ledger.Posted()
	r.ledger.Publish()
	if !r.qp.stopped.Load() {
		r.hand(first, r.ledger.Next())
	}
	r.qp.flushIfStopped(r.qp.recvCQ)
}

func (r *recvQueue) Posted() uint64   { return r.ledger.Posted() }
func (r *recvQueue) Outstanding() int { return r.ledger.Outstanding() }

// maxSRQDepth is the most ids that a pool has.
const maxSRQDepth = math.MaxUint16 + 1

// An srq is a shared receive queue. The kernel takes its receives in order, and they end in any.
type srq struct {
	kernel.SRQ
	queue.Receives
	recvRing
	pool     queue.Pool
	retiring sync.Mutex // between the pollers of several CQs
}

func (d *device) CreateSRQ(spec driver.SRQSpec) (driver.SRQ, error) {
	var resp abi.SiwUrespCreateSRQ
	made, err := d.Kernel.CreateSRQ(spec, kernel.Payload{Out: kernel.Bytes(&resp)})
	if err != nil {
		return nil, err
	}
	s := &srq{SRQ: made, recvRing: recvRing{mappings: queue.Mappings{Kernel: d.Kernel}}}
	if s.open(resp.SRQKey, resp.NumRqe, spec.Depth); s.mappings.Err != nil {
		return nil, errors.Join(s.mappings.Err, made.Destroy())
	}
	s.Receives = queue.ReceivesOn(s)
	s.pool.Init(spec.Depth)
	return s, nil
}

func (s *srq) Admit(n int) error {
	if s.pool.Next()+uint64(n) > s.pool.Limit() {
		return driver.ErrQueueFull
	}
	return nil
}

func (s *srq) Put(id uint64, bufs []driver.SGE) {
	n := s.pool.Next()
	s.put(n, tagShared|uint64(s.pool.Add(id, driver.OpRecv, 0)), bufs)
}

func (s *srq) Hand() {
	first := s.pool.Posted()
	s.pool.Publish()
	s.hand(first, s.pool.Next())
}

func (s *srq) retire(id uint64) (request queue.Entry, ok bool) {
	s.retiring.Lock()
	defer s.retiring.Unlock()
	if id >= maxSRQDepth || !s.pool.Holds(uint16(id)) {
		return request, false
	}
	request = s.pool.At(uint16(id))
	s.pool.Retire(uint16(id))
	return request, true
}

func (s *srq) Posted() uint64   { return s.pool.Posted() }
func (s *srq) Outstanding() int { return s.pool.Outstanding() }
func (s *srq) Release()         { s.mappings.Unmap() }
