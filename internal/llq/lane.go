// Package llq stages EFA's send descriptors for the low-latency queue on the device. It is apart from providers/efa so
// that package uverbs can inline the commonest requests. Methods are cut to the compiler's budget for that;
// uverbs/fastpath.go explains the function literals.
package llq

import (
	"unsafe"

	"github.com/goverbs/goverbs/internal/inline"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/mmio"
)

// A Lane stages a batch of send descriptors in ordinary memory. The ring on the device may not be
// written further ahead than one doorbell covers, and nothing written there can be taken back.
// The zero Lane is never open.
type Lane struct {
	queue.Pool
	limit  uint64 // the first request that needs Admits
	staged *Descriptor

	// What the next descriptors share, as their words.
	head         Head // the destination's QP and the phase
	handle, qkey uint64

	ring     *mmio.Block
	doorbell *uint32
	mask     uint32 // of the ring
	maxBatch uint32 // descriptors that the device can buffer between two doorbells

	// Budgeted says that a batch needs room in its CQ, which the provider's Commit finds.
	Budgeted bool
}

// A Sender is a send queue that works through a lane.
type Sender interface {
	// Stage gives the queue its lane, before the QP is attached. The lane lies within the
	// caller's own state, which saves each request a dependent load.
	Stage(*Lane)
}

// A Destination is an address handle that descriptors name by a number.
type Destination interface{ Number() uint16 }

// Init makes room for depth requests, which go to a ring on the device whose size is a power of two.
func (l *Lane) Init(depth int, ring []mmio.Block, doorbell *uint32, maxBatch int) {
	l.Pool.Init(depth)
	l.staged = &make([]Descriptor, depth)[0]
	l.ring, l.mask, l.doorbell, l.maxBatch = &ring[0], uint32(len(ring)-1), doorbell, uint32(maxBatch)
}

// Reset forgets every request.
func (l *Lane) Reset() {
	l.Pool.Reset()
	l.limit = 0
}

// Abort forgets the requests that are not published.
func (l *Lane) Abort() {
	l.Rollback()
	l.limit = 0
}

// Address sets the destination of the requests that follow.
func (l *Lane) Address(handle, qp uint16, qkey uint32) {
	l.head = l.head&headPhase | Head(qp)<<destQPShift
	l.handle, l.qkey = uint64(handle)<<handleShift, uint64(qkey)
}

// Open reports whether a request can be added without Admits.
func (l *Lane) Open() bool { return l.Next() < l.limit }

// Admits opens the lane for as many requests as have an id and the same phase. It reports whether there is one.
func (l *Lane) Admits() bool {
	next := l.Next()
	l.limit, l.head = min(l.Limit(), next|uint64(l.mask)+1), l.head&^headPhase
	if uint32(next)&(l.mask+1) != 0 { // an odd lap
		l.head |= headPhase
	}
	return next < l.limit
}

// Staged returns the descriptor of the request that is added next. A batch is no longer than the depth.
func (l *Lane) Staged() *Descriptor {
	return (*Descriptor)(unsafe.Add(unsafe.Pointer(l.staged), l.Pending()*mmio.BlockSize))
}

// Start adds a request to an open lane, and fills the first half of its descriptor. Its reserved word stays zero for
// good. count is that of its buffers or inline bytes, and imm is zero unless the operation has immediate data.
func (l *Lane) Start(id uint64, op driver.Op, length uint32, count Head, imm uint32) (d *Descriptor) {
	inline.Leaf(func() {
		d = l.Staged()
		d[headWord] = uint64(l.head | headOf(op) | count | Head(l.Add(id, op, length)))
		d[handleWord], d[qkeyWord] = l.handle|uint64(imm)<<immShift, l.qkey
	})
	return d
}

// Commit publishes the batch and sends it to the device. The caller has taken a lock since the last Commit.
//
//go:nosplit
func (l *Lane) Commit() {
	pending, end := uint32(l.Pending()), uint32(l.Next())
	l.Publish()
	if pending == 1 {
		slot := (*mmio.Block)(unsafe.Add(unsafe.Pointer(l.ring), (end-1)&l.mask*mmio.BlockSize))
		mmio.PushBlock(slot, (*mmio.Block)(l.staged), l.doorbell, uint32(uint16(end)))
		return
	}
	ring, batch := unsafe.Slice(l.ring, l.mask+1), unsafe.Slice((*mmio.Block)(l.staged), pending)
	for count := end - pending; len(batch) > 0; {
		n := min(uint32(len(batch)), l.maxBatch)
		mmio.Push(ring, int(count&l.mask), batch[:n], l.doorbell, uint32(uint16(count+n)))
		count, batch = count+n, batch[n:]
	}
}
