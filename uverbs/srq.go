package uverbs

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/goverbs/goverbs/internal/driver"
)

const defaultSRQDepth = 256

// An SRQConfig describes a shared receive queue. The zero value is usable.
type SRQConfig struct {
	Depth  int // how many receives can be outstanding; 256 if zero
	MaxSGE int // buffers of one receive; 1 if zero

	// With both of these, the SRQ is one that XRCSend QPs address by its
	// number, and its receives end on CQ.
	Domain *XRCDomain `json:"-"`
	CQ     *CQ        `json:"-"`
}

// An SRQ is a shared receive queue: one stock of receives for many QPs. Each
// receive ends on the CQ of the QP that took it.
type SRQ struct {
	receiver receiver
	object   object
	handle   driver.SRQ
	cq       *CQ // of an XRC SRQ
	depth    atomic.Int64

	mu        sync.Mutex
	discarded []uint64
}

// CreateSRQ creates a shared receive queue. It replaces ibv_create_srq.
func (pd *PD) CreateSRQ(cfg SRQConfig) (*SRQ, error) {
	d, parents := pd.object.dev, []*object{&pd.object}
	if cfg.Domain != nil && cfg.CQ != nil {
		parents = append(parents, &cfg.Domain.object, &cfg.CQ.object)
	}
	return produce(d, "create SRQ", func() (*SRQ, error) {
		if err := d.settleSRQ(&cfg); err != nil {
			return nil, err
		}
		srq := &SRQ{cq: cfg.CQ}
		srq.object = d.newObject(srq, rankSRQ)
		if err := srq.create(pd, &cfg); err != nil {
			return nil, d.explainCreate(d.explainRings(err, cfg.Depth), rankSRQ)
		}
		srq.receiver.init(srq, pd, srq.handle, cfg.Depth, cfg.MaxSGE)
		srq.receiver.open.Store(true)
		srq.depth.Store(int64(cfg.Depth))
		if srq.cq != nil {
			srq.cq.book(1, 0, srq)
		}
		srq.object.adopt(parents...)
		return srq, nil
	}, parents...)
}

func (d *Device) settleSRQ(c *SRQConfig) error {
	if (c.Domain == nil) != (c.CQ == nil) {
		return faultf(ErrInvalid, "Domain and CQ go together: both for an XRC SRQ, and otherwise neither")
	}
	return cmp.Or(d.require(FeatureSRQ),
		sized("Depth", &c.Depth, defaultSRQDepth, d.attr.MaxSRQDepth),
		sized("MaxSGE", &c.MaxSGE, 1, d.attr.MaxSRQSGE))
}

func (srq *SRQ) create(pd *PD, c *SRQConfig) (err error) {
	d := srq.object.dev
	spec := driver.SRQSpec{PD: pd.handle, Depth: c.Depth, MaxSGE: c.MaxSGE, Cookie: srq.object.cookie,
		Lock: &srq.receiver.lock}
	if c.CQ != nil {
		spec.CQ, spec.XRCD = c.CQ.ring, c.Domain.handle
	}
	if srq.handle, err = d.provider.CreateSRQ(spec); err == nil && c.CQ != nil {
		d.numbers.await(queueNumber{rankSRQ, srq.handle.Number()})
		defer lockCQs(c.CQ)()
		srq.handle.Attach()
	}
	return err
}

// PostRecv is as [QP.PostRecv]. It replaces ibv_post_srq_recv.
func (srq *SRQ) PostRecv(id uint64, bufs ...Local) error { return srq.receiver.post(id, bufs) }

// PostRecvs is as [QP.PostRecvs].
func (srq *SRQ) PostRecvs(recvs []Recv) error { return srq.receiver.postMany(recvs) }

// Number returns what a peer puts in [Dest.SRQ] to reach an XRC SRQ.
func (srq *SRQ) Number() uint32 { return srq.handle.Number() }

// SRQAttr is the state of an SRQ.
type SRQAttr struct {
	Depth, MaxSGE int
	Limit         int // zero once its event has come, except on siw
}

// Query returns the SRQ's sizes and its limit. It replaces ibv_query_srq.
func (srq *SRQ) Query() (attr SRQAttr, err error) {
	err = srq.change("query", func() (err error) {
		attr = SRQAttr{Depth: srq.receiver.depth, MaxSGE: len(srq.receiver.sges)}
		attr.Limit, err = srq.handle.Limit()
		return err
	})
	return attr, err
}

// SetLimit asks for one [EventSRQLimit] when fewer than limit receives are left. Zero withdraws that. It
// replaces ibv_modify_srq.
func (srq *SRQ) SetLimit(limit int) error {
	return srq.change("set limit", func() error {
		if err := inRange("the limit", limit, 0, srq.receiver.depth); err != nil {
			return err
		}
		return srq.handle.SetLimit(limit)
	})
}

// Resize changes the depth, and keeps the receives that are posted. It replaces ibv_modify_srq.
func (srq *SRQ) Resize(depth int) error {
	return srq.change("resize", func() error {
		d, r := srq.object.dev, &srq.receiver
		if err := cmp.Or(d.require(FeatureSRQResize), inRange("the depth", depth, 1, d.attr.MaxSRQDepth)); err != nil {
			return err
		}
		if held := r.outstanding(); held > depth {
			return faultf(ErrInvalid, "the depth is %d, and %d receives are outstanding", depth, held)
		}
		if limit, err := srq.handle.Limit(); err == nil && limit > depth {
			return faultf(ErrInvalid, "the depth is %d, below the limit of %d; lower that with SetLimit", depth, limit)
		}
		if err := srq.handle.Resize(depth); err != nil {
			return err
		}
		r.depth, r.full = depth, nil
		srq.depth.Store(int64(depth))
		return nil
	})
}

// change runs f while nobody posts.
func (srq *SRQ) change(op string, f func() error) error {
	return srq.object.do(op, func() error {
		t := srq.receiver.lock.Lock()
		if t == 0 {
			return errIsClosed
		}
		defer srq.receiver.lock.Unlock(t)
		return f()
	})
}

// Discarded returns, once, the ids of receives whose completions were dropped
// because their QP was closed or reset. Their buffers are free again.
//
// rxe also drops the receive of a message that was half there, and does not say
// which that was. It keeps its slot until Discarded can tell: when each other QP
// that the SRQ had at the time has received again, or was closed or reset.
func (srq *SRQ) Discarded() []uint64 {
	srq.mu.Lock()
	defer srq.mu.Unlock()
	ids := srq.discarded
	srq.discarded = nil
	return append(ids, srq.handle.Reclaim()...)
}

func (srq *SRQ) discard(id uint64) {
	srq.mu.Lock()
	defer srq.mu.Unlock()
	srq.discarded = append(srq.discarded, id)
}

// String names the SRQ.
func (srq *SRQ) String() string { return fmt.Sprintf("%s SRQ #%d", srq.object.dev, srq.object.cookie) }

// Close destroys the SRQ, once its QPs are closed. Receives that are still posted get no completion, and their
// buffers are free. It replaces ibv_destroy_srq.
func (srq *SRQ) Close() error { return srq.object.close() }

func (srq *SRQ) shutQueues() { srq.receiver.lock.Retire() }

func (srq *SRQ) destroy() error {
	if srq.cq != nil {
		defer srq.object.dev.numbers.leave(queueNumber{rankSRQ, srq.handle.Number()})()
	}
	err := srq.receiver.lock.ShutAfter(func() error { return destroyed(srq.handle.Destroy()) })
	if err != nil {
		return err
	}
	if srq.cq != nil {
		unlock := lockCQs(srq.cq)
		srq.cq.setAside()
		srq.handle.Detach()
		unlock()
		srq.cq.book(-1, 0, srq)
	}
	srq.handle.Release()
	return nil
}
