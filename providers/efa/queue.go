package efa

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
)

// maxDepth keeps request ids, and the distance between two doorbells, within 16 bits.
const maxDepth = 1 << 15

// A workQueue is what a send queue and a receive queue have in common, and all that their CQ
// knows of them. It changes only before the QP is attached, and while it is being attached.
type workQueue struct {
	requests    *queue.Pool // nil for a queue of depth zero
	recvFlags   driver.CompletionFlags
	unsolicited bool       // It takes writes that use up no receive.
	budget      *budget    // nil if the CQ keeps room for the whole queue
	nothing     driver.SGE // the buffer of a request that has none
}

// admit reserves room in the CQ for n more completions.
func (q *workQueue) admit(n int) error {
	if q.budget == nil {
		return nil
	}
	return q.budget.spend(n)
}

// refund gives back the CQ's room for requests that will never complete.
func (q *workQueue) refund() {
	if q.budget != nil {
		q.budget.refund(q.requests.Outstanding())
	}
}
