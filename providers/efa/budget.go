package efa

import (
	"fmt"
	"sync/atomic"

	"github.com/goverbs/goverbs/internal/driver"
)

// A budget keeps a CQ from overrunning, which an EFA does not report: entries would just vanish.
//
// The ring is deeper than the CQ's depth. The surplus is booked for whole queues, first come
// first served, and those post with no further check. The other queues share the depth itself,
// and pay for each request when it is posted. So a post is refused only if more requests are
// outstanding than the CQ was asked to hold.
type budget struct {
	depth    int
	unbooked int // under the CQ's lock
	shared   atomic.Int64
}

func (b *budget) init(depth, ring uint32) {
	b.depth, b.unbooked = int(depth), int(ring-depth)
	b.shared.Store(int64(depth))
}

// join makes q one of the CQ's queues.
func (b *budget) join(q *workQueue) {
	if q.requests.Depth() <= b.unbooked {
		b.unbooked -= q.requests.Depth()
	} else {
		q.budget = b
	}
}

func (b *budget) leave(q *workQueue) {
	if q.budget == nil {
		b.unbooked += q.requests.Depth()
	}
	q.refund()
}

func (b *budget) spend(n int) error {
	for {
		left := b.shared.Load()
		if left < int64(n) {
			return errCQFull
		}
		if b.shared.CompareAndSwap(left, left-int64(n)) {
			return nil
		}
	}
}

func (b *budget) refund(n int) { b.shared.Add(int64(n)) }

var errCQFull = fmt.Errorf("its CQ could overrun, so poll that or give it a greater depth: the completion %w",
	driver.ErrQueueFull)
