package siw

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
)

// An order puts the completions of a send queue in the order of their requests. The kernel completes a send or a write
// once TCP has it, which can be before an earlier read has its answer.
type order struct {
	outcomes ring[outcome] // of the requests from next on
	next     uint64        // the oldest request whose end is not yet known
	sent     uint64        // The requests before this one have left, or have an outcome.
	failed   bool          // A request before next has failed, and so all later ones do.
}

type outcome struct {
	known  bool
	status driver.Status
}

// record takes the kernel's completion of request n, and reports whether that is outstanding.
func (o *order) record(ledger *queue.Ledger, n uint64, status driver.Status) bool {
	if n < o.next || n >= ledger.Posted() || o.outcomes.at(n).known {
		return false
	}
	*o.outcomes.at(n), o.sent = outcome{true, status}, max(o.sent, n)
	return true
}

// release retires the next request that has a completion for the caller, if its turn has come. With flush, the kernel
// will report no more, and the requests that it has left out are flushed.
func (o *order) release(ledger *queue.Ledger, flush bool) (_ queue.Entry, _ driver.Status, ok bool) {
	for end := ledger.Posted(); o.next < end; {
		n := o.next
		entry, result := ledger.At(n), *o.outcomes.at(n)
		switch {
		case result.known, n < o.sent && !reported(entry):
		case flush:
			result.status = driver.StatusFlushed
		default:
			return entry, 0, false
		}
		*o.outcomes.at(n), o.next = outcome{}, n+1
		if o.failed && result.status == driver.StatusSuccess {
			result.status = driver.StatusFlushed
		}
		if o.failed = result.status != driver.StatusSuccess; o.failed || entry.Flags&driver.Unsignaled == 0 {
			ledger.Pass(n)
			return entry, result.status, true
		}
	}
	if flush && o.next > 0 {
		ledger.Pass(o.next - 1) // No later completion will free the slots of unsignalled requests.
	}
	return queue.Entry{}, 0, false
}
