package uverbs

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
)

// Resize changes the depth, as ibv_resize_cq does, and keeps the completions that are there. The CQ no longer grows by
// itself afterwards.
func (cq *CQ) Resize(depth int) error {
	return cq.object.do("resize", func() error {
		if err := cmp.Or(cq.dev.require(FeatureCQResize),
			inRange("the depth", depth, 1, cq.dev.attr.MaxCQDepth)); err != nil {
			return err
		}
		cq.growth.mu.Lock()
		defer cq.growth.mu.Unlock()
		err := cq.resize(depth)
		cq.growth.automatic = cq.growth.automatic && err != nil
		return err
	})
}

func (cq *CQ) resize(depth int) error {
	defer lockCQs(cq)()
	cq.setAside()
	if held := cq.backlog.len(); held > depth {
		return faultf(ErrInvalid, "the depth is %d, and %d completions wait to be polled", depth, held)
	}
	if err := cq.ring.Resize(depth); err != nil {
		return cq.dev.explainRings(err, depth)
	}
	cq.depth.Store(int64(cq.ring.Depth()))
	return nil
}

// growth keeps a CQ of the default depth as deep as the queues that report to it.
type growth struct {
	mu        sync.Mutex
	automatic bool
	needed    int
	srqs      map[*SRQ]share
	failure   atomic.Pointer[error] // of the latest attempt
}

// A share is an SRQ's part of the depth, which counts once however many QPs take from it.
type share struct{ users, depth int }

// book adds queues of a depth, and an SRQ if there is one. With a sign of -1 it takes them away again.
//
// A CQ that cannot grow still serves a program that never fills all its queues at once, so that is no error. If the CQ
// does overrun, the error says why it was too small.
func (cq *CQ) book(sign, depth int, srq *SRQ) {
	g := &cq.growth
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.automatic {
		return
	}
	if g.needed += sign * depth; srq != nil {
		g.bookSRQ(sign, srq)
	}
	has, most := cq.Depth(), cq.dev.attr.MaxCQDepth
	if sign > 0 && g.needed > has && has < most {
		err := cq.resize(min(max(g.needed, 2*has), most))
		g.failure.Store(&err)
	}
}

func (g *growth) bookSRQ(sign int, srq *SRQ) {
	if g.srqs == nil {
		g.srqs = map[*SRQ]share{}
	}
	s, known := g.srqs[srq]
	if !known {
		s.depth = int(srq.depth.Load())
		g.needed += s.depth
	}
	if s.users += sign; s.users > 0 {
		g.srqs[srq] = s
		return
	}
	g.needed -= s.depth
	delete(g.srqs, srq)
}

func (g *growth) failureNote() string {
	if err := g.failure.Load(); err != nil && *err != nil {
		return fmt.Sprintf(" (it could not grow: %v)", *err)
	}
	return ""
}

// book enters the QP's queues in its CQs, or with a sign of -1 takes them out.
func (c *QPConfig) book(sign int) {
	if c.SendCQ != nil {
		c.SendCQ.book(sign, c.SendDepth, nil)
		c.RecvCQ.book(sign, c.RecvDepth, c.SRQ)
	}
}
