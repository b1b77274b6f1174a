package driver

import "time"

// A CQSpec describes a completion queue.
type CQSpec struct {
	Depth      int
	Vector     int
	Cookie     Cookie
	Channel    CompletionChannel // nil for a CQ that is only polled
	Timestamps bool

	// Wake has the CQ's waiters poll again. It is for completions that the
	// provider makes itself, as when it flushes in software, since the device
	// raises no event for those. It may be called under any lock of uverbs.
	Wake func()

	// Poll calls Failed with each completion that is not a success.
	Failed func(Completion)
	// Poll calls Scatter with data that came inside a completion, to have it copied to
	// registered memory. That fails if the memory is no longer registered.
	Scatter func(to SGE, data []byte) (ok bool)
}

// A CQ is a completion queue.
//
// A provider purges nothing. Before a QP is detached or reset, uverbs polls its
// CQs empty and keeps the other QPs' completions itself.
type CQ interface {
	Object
	Depth() int

	// Poll fills a prefix of cs, which is not empty, setting every field,
	// and frees the slots of the requests that ended. It returns less than
	// len(cs) only when the ring is empty or with an error. It leaves out
	// [OpMarker]. An entry that matches no request is consumed and gives
	// [ErrCorrupt], which may come with a count.
	//
	// cs may lie on the caller's stack, hidden from escape analysis. Poll must
	// not keep it, or show it to another goroutine.
	Poll(cs []Completion) (int, error)

	// Waiting counts the entries that Poll would find.
	Waiting() int

	// Arm asks for one event at the next completion, or at the next
	// solicited or failed one. uverbs polls again afterwards.
	Arm(solicitedOnly bool) error

	// Notified tells that an event of this CQ was read.
	Notified()

	// Resize keeps the entries that the ring holds.
	Resize(depth int) error

	// Moderate holds an event back for count completions, or for period.
	Moderate(count int, period time.Duration) error

	// Release frees the ring, after Destroy.
	Release()
}
