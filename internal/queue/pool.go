package queue

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
)

// A Pool is the [Ledger] of a queue that completes in any order. It gives each request an id for the device to report
// back. One goroutine at a time posts and one retires, and they share no lock: free ids wait in a ring, which the
// poster empties and the retirer fills.
type Pool struct {
	next        uint64 // requests so far, with those that are not yet published
	posted      latch.Counter
	retired     latch.Counter
	slots       array[poolSlot]
	mask, depth uint32
}

// A poolSlot is the request that has its index as id, and also one place of the ring. While requests complete in order,
// the place holds that same id, and a request touches one cache line.
type poolSlot struct {
	id     uint64
	length uint32
	op     driver.Op // OpUnknown while the id is free
	free   uint16
}

// Init makes room for 1 to 65,536 requests.
func (p *Pool) Init(depth int) {
	size := PowerOfTwo(depth)
	p.slots, p.mask, p.depth = makeArray[poolSlot](size), uint32(size-1), uint32(depth)
	p.Reset()
}

// Reset forgets every request. Nobody posts or retires meanwhile.
func (p *Pool) Reset() {
	for i := uint32(0); p.depth > 0 && i <= p.mask; i++ {
		*p.slots.at(i) = poolSlot{free: uint16(i)}
	}
	p.next = 0
	p.posted.Store(0)
	p.retired.Store(0)
}

// Depth is zero before Init.
func (p *Pool) Depth() int { return int(p.depth) }

// Next returns the number of the next request. Requests are numbered from zero.
func (p *Pool) Next() uint64 { return p.next }

// Limit returns the number of the first request that has no room yet.
func (p *Pool) Limit() uint64 { return p.retired.Load() + uint64(p.depth) }

// Add records a request, for which there is room, and returns its id.
func (p *Pool) Add(id uint64, op driver.Op, length uint32) uint16 {
	index := p.slots.at(uint32(p.next) & p.mask).free
	p.next++
	s := p.slots.at(uint32(index))
	s.id, s.length, s.op = id, length, op
	return index
}

// Pending counts the requests that were added and not published.
func (p *Pool) Pending() uint64 { return p.next - p.posted.Peek() }

// Publish lets the added requests be retired. It comes before the doorbell.
func (p *Pool) Publish() { p.posted.Store(p.next) }

// Rollback forgets the requests added since Publish.
func (p *Pool) Rollback() {
	for ; p.Pending() > 0; p.next-- {
		p.slots.at(uint32(p.slots.at(uint32(p.next-1) & p.mask).free)).op = driver.OpUnknown
	}
}

// Holds reports whether an id that a device gave is that of an outstanding request. Whatever the device says, no more
// requests are retired than were published.
func (p *Pool) Holds(index uint16) bool {
	return p.retired.Peek() < p.posted.Load() && uint32(index) <= p.mask &&
		p.slots.at(uint32(index)).op != driver.OpUnknown
}

// At returns the request of an id that the pool holds.
func (p *Pool) At(index uint16) Entry {
	s := p.slots.at(uint32(index))
	return Entry{ID: s.id, Len: s.length, Op: s.op}
}

// Retire frees an id that the pool holds. The ring has all the ids of a power of two, so the place for it is that of
// the request which was posted in the same turn as this one is retired.
func (p *Pool) Retire(index uint16) {
	n := p.retired.Peek()
	p.slots.at(uint32(index)).op = driver.OpUnknown
	p.slots.at(uint32(n) & p.mask).free = index
	p.retired.Store(n + 1)
}

// Posted counts the published requests.
func (p *Pool) Posted() uint64 { return p.posted.Load() }

// Outstanding counts the published requests that were not retired.
func (p *Pool) Outstanding() int {
	retired := p.retired.Load()
	return int(max(p.posted.Load(), retired) - retired) // Reset may be half done.
}
