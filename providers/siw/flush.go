package siw

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goverbs/goverbs/internal/driver"
)

// The kernel flushes a QP's queues only as it enters the error state, and on some ways there it leaves requests out.
// So at the first sign of a failure the provider stops the QP. Each CQ then takes what the kernel has reported, and
// completes in software whatever the ledgers still hold, later posts too.

func (q *qp) Failed() { _ = q.stop() } // It fails only once the device is lost, which its waiters hear of.

// stop moves the QP to the error state. The command waits for the kernel's sender and receiver, which touch no buffer
// afterwards.
func (q *qp) stop() error {
	q.commands.Lock()
	defer q.commands.Unlock()
	if q.destroyed || q.stopped.Load() {
		return nil
	}
	if err := q.QP.Modify(&driver.QPAttr{Mask: driver.MaskState, State: driver.StateError}); err != nil {
		return err
	}
	q.send.taken = q.send.countTaken()
	q.stopped.Store(true)
	for _, c := range q.cqs() {
		q.flushIfStopped(c)
	}
	return nil
}

// flushIfStopped follows every post. Either it sees that the QP has stopped, or that stop's flush sees the post.
func (q *qp) flushIfStopped(c *cq) {
	if q.stopped.Load() {
		c.flushes.ask(q)
		c.wake()
	}
}

// flushes are the stopped QPs that may have requests for a CQ to complete.
type flushes struct {
	mu      sync.Mutex
	asked   []*qp
	waiting atomic.Bool // asked is not empty

	// due is the poller's. It looks at the ring after it has moved a QP here, so that the kernel's word comes first.
	due []*qp
}

func (f *flushes) ask(q *qp) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := len(f.asked); n == 0 || f.asked[n-1] != q {
		f.asked = append(f.asked, q)
	}
	f.waiting.Store(true)
}

// admit makes due what was asked for, and reports whether there was any.
func (f *flushes) admit() bool {
	if !f.waiting.Load() {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.due, f.asked = append(f.due, f.asked...), slices.Delete(f.asked, 0, len(f.asked))
	f.waiting.Store(false)
	return true
}

func (f *flushes) forget(q *qp) {
	f.admit()
	f.due = slices.DeleteFunc(f.due, func(other *qp) bool { return other == q })
}

// flush completes the next request that is due, and reports whether there was one.
func (c *cq) flush(out *driver.Completion) bool {
	for f := &c.flushes; len(f.due) > 0; f.due[0], f.due = nil, f.due[1:] {
		q := f.due[0]
		if s := q.send; q.sendCQ == c {
			// What the kernel has taken and not reported has been sent.
			if s.order.sent = max(s.order.sent, s.taken); c.releaseSend(s, true, out) {
				return true
			}
		}
		if q.recvCQ == c && q.recv != nil {
			if request, ok := q.recv.ledger.Retire(q.recv.ledger.Oldest()); ok {
				c.complete(q, request, driver.StatusFlushed, false, out)
				return true
			}
		}
	}
	return false
}
