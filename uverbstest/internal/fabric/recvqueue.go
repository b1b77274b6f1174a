package fabric

import (
	"sync/atomic"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/uverbstest/internal/dma"
)

// A receive is a posted receive.
type receive struct {
	id    uint64
	sges  int // how many of the queue's are its own
	doom  driver.Status
	claim *dma.Claim
}

// A recvQueue implements [driver.RecvQueue], for a QP or an SRQ.
type recvQueue struct {
	nic   *nic
	pd    *pd
	qp    *qp  // nil for an SRQ
	srq   *srq // nil for a QP
	cq    *cq  // nil for an SRQ outside XRC
	depth int

	posted      fifo[receive]
	sges        fifo[driver.SGE]
	taken       []driver.SGE // of the receive that was taken last
	outstanding atomic.Int64
	total       atomic.Uint64
	awaited     bool // A sender may be parked on it.
}

func (q *recvQueue) Posted() uint64   { return q.total.Load() }
func (q *recvQueue) Outstanding() int { return int(q.outstanding.Load()) }

func (q *recvQueue) Post(id uint64, buf driver.SGE) error { return q.PostList(id, []driver.SGE{buf}) }

func (q *recvQueue) PostList(id uint64, bufs []driver.SGE) error {
	defer q.nic.device.f.lock().unlock()
	if err := q.makeRoom(1); err != nil {
		return err
	}
	q.add(id, bufs)
	return nil
}

func (q *recvQueue) PostMany(recvs []driver.Receive) error {
	defer q.nic.device.f.lock().unlock()
	if err := q.makeRoom(len(recvs)); err != nil {
		return err
	}
	for _, r := range recvs {
		q.add(r.ID, []driver.SGE{r.Buf})
	}
	return nil
}

func (q *recvQueue) Reserve(n int) error {
	defer q.nic.device.f.lock().unlock()
	if err := q.cq.owe(n); err != nil {
		return err
	}
	return q.cq.owe(-n)
}

func (q *recvQueue) makeRoom(n int) error {
	if q.Outstanding()+n > q.depth {
		return driver.ErrQueueFull
	}
	if err := q.cq.owe(n); err != nil {
		return err
	}
	q.total.Add(uint64(n))
	q.outstanding.Add(int64(n))
	return nil
}

func (q *recvQueue) add(id uint64, bufs []driver.SGE) {
	f := q.nic.device.f
	if q.nic.lost {
		return
	}
	r := receive{id: id, sges: len(bufs)}
	if len(f.rules) > 0 {
		r.doom = f.selectReceive(q, id, bufs)
	}
	r.claim = q.nic.claim(q.pd, bufs, true)
	for _, sge := range bufs {
		q.sges.push(sge)
	}
	q.posted.push(r)
	if q.awaited {
		q.awaited = false
		f.unpark(q)
	}
	if q.qp != nil && q.qp.attr.State == driver.StateError {
		q.qp.schedule()
	}
}

// take removes the oldest receive, and returns its entry so far. Its buffers are in q.taken.
func (q *recvQueue) take() (e entry) {
	r := q.posted.pop()
	q.taken = q.taken[:0]
	for range r.sges {
		q.taken = append(q.taken, q.sges.pop())
	}
	if s := q.srq; s != nil && q.posted.len < s.limit {
		s.limit = 0
		s.ctx.raise(driver.EventSRQLimit, uint64(s.cookie))
	}
	e.recv, e.claim = q, r.claim
	e.ID, e.Op, e.Status, e.FromSRQ = r.id, driver.OpRecv, r.doom, q.srq != nil
	return e
}

// discard drops the receives without a completion.
func (q *recvQueue) discard() {
	for q.posted.len > 0 {
		q.nic.device.f.dma.Settle(q.posted.pop().claim)
	}
	q.sges = fifo[driver.SGE]{}
}

// An srq implements [driver.SRQ].
type srq struct {
	object
	recvQueue
	number uint32
	cookie driver.Cookie
	domain *domain
	limit  int
}

func (c *session) CreateSRQ(spec driver.SRQSpec) (driver.SRQ, error) {
	defer c.f.lock().unlock()
	if err := c.admit(kindSRQ); err != nil {
		return nil, err
	}
	s := &srq{number: c.nic.number(), cookie: spec.Cookie}
	s.nic, s.pd, s.srq, s.depth = c.nic, spec.PD.(*pd), s, spec.Depth
	if x, ok := spec.XRCD.(*xrcd); ok {
		s.domain, s.cq = x.domain, spec.CQ.(*cq)
	}
	c.nic.srqs[s.number] = s
	c.adopt(&s.object, kindSRQ)
	return s, nil
}

func (s *srq) Number() uint32   { return s.number }
func (s *srq) Attach()          {}
func (s *srq) Detach()          {}
func (s *srq) Release()         {}
func (s *srq) Resize(int) error { return syscall.EOPNOTSUPP }

// Reclaim finds nothing, because a message takes its receive and ends it in one step.
func (s *srq) Reclaim() []uint64 { return nil }

func (s *srq) Limit() (int, error) {
	defer s.ctx.f.lock().unlock()
	return s.limit, nil
}

func (s *srq) SetLimit(limit int) error {
	defer s.ctx.f.lock().unlock()
	s.limit = limit
	return nil
}

func (s *srq) Destroy() error {
	defer s.ctx.f.lock().unlock()
	s.discard()
	delete(s.nic.srqs, s.number)
	s.ctx.f.unpark(&s.recvQueue)
	s.release()
	return nil
}
