// Package llq is the part of EFA's work queues that a request passes through: its id, and the
// staging of its descriptor for the low-latency queue on the device. It is apart from
// providers/efa so that uverbs can inline it, and its methods are cut to the compiler's budget.
package llq

import (
	"math/bits"
	"unsafe"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
)

// A Request is what is kept of a posted request, under the id that the device knows it by.
type Request struct {
	ID   uint64
	work latch.Counter // the operation above the length; zero while the id is free
}

const opShift = 32

// Op returns the request's operation.
func (e *Request) Op() driver.Op { return driver.Op(e.work.Peek() >> opShift) }

// Len returns the number of bytes that the request moves.
func (e *Request) Len() uint32 { return uint32(e.work.Peek()) }

// Requests hands out a queue's request ids and takes them back in any order. One goroutine at a
// time posts and one retires, and they share no lock: retired ids travel back through a ring,
// from which the poster moves them onto its own stack.
type Requests struct {
	table []Request

	// The poster's own.
	ids       []uint16 // a stack: ids[:end-next] are free
	next      uint64   // requests so far, with those that are not yet published
	end       uint64   // the depth plus reclaimed
	reclaimed uint64

	posted   latch.Counter
	retired  latch.Counter
	returned []uint16 // a ring, indexed by retired
}

// at is &s[i] for an index that is in range by construction, and never one that a device wrote.
func at[T any](s []T, i uint64) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(s)), uintptr(i)*unsafe.Sizeof(s[0])))
}

// Init makes room for 1 to 65,536 requests.
func (r *Requests) Init(depth uint32) {
	r.table, r.ids = make([]Request, depth), make([]uint16, depth)
	r.returned = make([]uint16, 1<<bits.Len32(depth-1))
	r.Reset()
}

// Reset forgets every request. Nobody posts or retires meanwhile.
func (r *Requests) Reset() {
	for i := range r.table {
		r.ids[i] = uint16(len(r.ids) - 1 - i)
		r.table[i].work.Store(0)
	}
	r.next, r.end, r.reclaimed = 0, uint64(len(r.ids)), 0
	r.posted.Store(0)
	r.retired.Store(0)
}

// Depth is zero before Init.
func (r *Requests) Depth() int { return len(r.table) }

// Outstanding counts the published requests that were not retired.
func (r *Requests) Outstanding() int {
	retired := r.retired.Load()
	return int(max(r.posted.Load(), retired) - retired) // Reset may be half done.
}

// Reclaim makes the retired ids free, and returns how many ids are. The one retired last is
// used first, while its entry is still in the cache.
func (r *Requests) Reclaim() int {
	for retired := r.retired.Load(); r.reclaimed != retired; {
		run := r.returned[r.reclaimed&uint64(len(r.returned)-1):]
		n := uint64(1)
		if retired-r.reclaimed == 1 {
			r.ids[r.end-r.next] = run[0]
		} else {
			n = uint64(copy(r.ids[r.end-r.next:], run[:min(uint64(len(run)), retired-r.reclaimed)]))
		}
		r.end, r.reclaimed = r.end+n, r.reclaimed+n
	}
	return int(r.end - r.next)
}

// Ready reports that there is a free id, and nothing to reclaim first.
func (r *Requests) Ready() bool { return r.next != r.end && r.retired.Peek() == r.reclaimed }

// Add records a request, for which there is a free id, and returns that.
func (r *Requests) Add(id uint64, op driver.Op, length uint32) uint16 {
	n := r.next + 1
	r.next = n
	index := *at(r.ids, r.end-n)
	e := at(r.table, uint64(index))
	e.ID = id
	e.work.Store(uint64(op)<<opShift | uint64(length))
	return index
}

// Pending counts the requests that were added and not published.
func (r *Requests) Pending() int { return int(r.next - r.posted.Load()) }

// Publish lets the added requests be retired. It comes before the doorbell.
func (r *Requests) Publish() { r.posted.Store(r.next) }

// Find returns the outstanding request with the given id.
func (r *Requests) Find(index uint16) (*Request, bool) {
	// Whatever the device says, no more requests are retired than were published.
	if posted := r.posted.Load(); int(index) < len(r.table) && r.retired.Peek() < posted {
		if e := &r.table[index]; e.work.Peek() != 0 {
			return e, true
		}
	}
	return nil, false
}

// Retire frees the id of a request that Find returned.
func (r *Requests) Retire(e *Request, index uint16) {
	e.work.Store(0)
	n := r.retired.Peek()
	*at(r.returned, n&uint64(len(r.returned)-1)) = index
	r.retired.Store(n + 1)
}
