package efa

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
)

// maxDepth keeps request ids, and the distance between two doorbells, within 16 bits.
const maxDepth = 1 << 15

// A request is what is kept of a posted request, under the id that the device knows it by.
type request struct {
	id     uint64
	serial latch.Counter // its place in the order of posting, from 1; zero while the id is free
	length uint32
	op     driver.Op
}

// requests hands out a queue's request ids and takes them back in any order. One goroutine at a
// time posts and one retires, and they share no lock: retired ids travel back through a ring,
// from which the poster moves them onto its own stack.
type requests struct {
	table []request

	// The poster's own.
	ids       []uint16 // a stack: ids[:free] are free
	free      uint64
	next      uint64 // requests so far, with those of the open batch
	reclaimed uint64

	posted   latch.Counter
	retired  latch.Counter
	returned []uint16 // a ring, indexed by retired

	// These change only while the QP is attached to its CQ or detached.
	qp        uint32
	recvFlags driver.CompletionFlags
	budget    *budget // nil if the CQ keeps room for the whole queue
}

func (r *requests) init(depth uint32) {
	r.table = make([]request, depth)
	r.ids = make([]uint16, depth)
	r.returned = make([]uint16, ceilPowerOfTwo(depth))
	r.reset()
}

// reset forgets every request. Nobody posts or retires meanwhile.
func (r *requests) reset() {
	r.refund()
	for i := range r.table {
		r.ids[i] = uint16(len(r.ids) - 1 - i)
		r.table[i].serial.Store(0)
	}
	r.free, r.next, r.reclaimed = uint64(len(r.ids)), 0, 0
	r.posted.Store(0)
	r.retired.Store(0)
}

// refund gives back the CQ's room for requests that will never complete.
func (r *requests) refund() {
	if r.budget != nil {
		r.budget.refund(r.Outstanding())
	}
}

// Outstanding counts the published requests that were not retired.
func (r *requests) Outstanding() int {
	retired := r.retired.Load()
	return int(max(r.posted.Load(), retired) - retired)
}

// reclaim makes the retired ids free, and returns how many ids are. The one retired last is
// used first, while its entry is still in the cache.
func (r *requests) reclaim() int {
	for retired := r.retired.Load(); r.reclaimed != retired; {
		run := r.returned[r.reclaimed&uint64(len(r.returned)-1):]
		n := copy(r.ids[r.free:], run[:min(uint64(len(run)), retired-r.reclaimed)])
		r.free += uint64(n)
		r.reclaimed += uint64(n)
	}
	return int(r.free)
}

// ready reports that there is a free id, and nothing to reclaim first.
func (r *requests) ready() bool { return r.free != 0 && r.retired.Load() == r.reclaimed }

// add records a request, for which there is a free id, and returns that.
func (r *requests) add(id uint64, op driver.Op, length uint32) uint16 {
	r.free--
	r.next++
	index := *at(r.ids, r.free)
	e := at(r.table, uint64(index))
	e.id, e.op, e.length = id, op, length
	e.serial.Store(r.next)
	return index
}

// pending counts the requests that were added and not published.
func (r *requests) pending() uint64 { return r.next - r.posted.Load() }

// admit reserves room in the CQ for n more completions.
func (r *requests) admit(n int) error {
	if r.budget == nil {
		return nil
	}
	return r.budget.spend(n)
}

// publish lets the added requests be retired. It comes before the doorbell.
func (r *requests) publish() { r.posted.Store(r.next) }

// cancel frees the id of the newest request that was not published.
func (r *requests) cancel(index uint16) {
	r.table[index].serial.Store(0)
	r.ids[r.free] = index
	r.free++
	r.next--
}

// find returns the outstanding request with the given id, or nil.
func (r *requests) find(index uint16) *request {
	if int(index) >= len(r.table) {
		return nil
	}
	// The serial of a free id wraps around here.
	if e := &r.table[index]; e.serial.Load()-1 < r.posted.Load() {
		return e
	}
	return nil
}

// retire frees the id of a request that find returned.
func (r *requests) retire(e *request, index uint16) {
	e.serial.Store(0)
	n := r.retired.Load()
	*at(r.returned, n&uint64(len(r.returned)-1)) = index
	r.retired.Store(n + 1)
}
