package efa

import (
	"fmt"
	"sync/atomic"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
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

	// Refunds are all made under the CQ's lock, so counting them apart spares each completion a locked instruction.
	spent   atomic.Uint64
	granted latch.Counter // It is the depth, and every refund so far.
}

func (b *budget) init(depth, ring uint32) {
	b.depth, b.unbooked = int(depth), int(ring-depth)
	b.granted.Store(uint64(depth))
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
		spent := b.spent.Load() // In the other order, a post could be refused although there was always room.
		if spent+uint64(n) > b.granted.Load() {
			return errCQFull
		}
		if b.spent.CompareAndSwap(spent, spent+uint64(n)) {
			return nil
		}
	}
}

func (b *budget) refund(n int) { b.granted.Store(b.granted.Peek() + uint64(n)) }

var errCQFull = fmt.Errorf("its CQ could overrun, so poll that or give it a greater depth: the completion %w",
	driver.ErrQueueFull)
