package llq

import (
	"math"
	"unsafe"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/mmio"
)

// A Lane stages a batch of send descriptors in ordinary memory. The ring on the device may not be
// written further ahead than one doorbell covers, and nothing written there can be taken back.
// The zero Lane is never open.
type Lane struct {
	Requests
	limit  uint64 // the first request that needs Prepare
	second uint64 // what Single compares with: zero once AllowSingle was called
	staged []mmio.Block

	ring     []mmio.Block // a power of two
	mask     uint64
	doorbell *uint32

	// What the next descriptors share, as their words.
	head         Head // of a send of one buffer, with the destination's QP and the phase
	handle, qkey uint64
}

const usualHead = HeadSend | HeadCount

// A Sender is a send queue that works through a lane.
type Sender interface {
	// Stage gives the queue its lane, before the QP is attached. The lane lies within the
	// caller's own state, which saves each request a dependent load.
	Stage(*Lane)
}

// Init makes room for depth requests, which go to a ring on the device.
func (l *Lane) Init(depth uint32, ring []mmio.Block, doorbell *uint32) {
	l.Requests.Init(depth)
	l.head, l.mask, l.second = usualHead, uint64(len(ring)-1), math.MaxUint64-1
	l.staged, l.ring, l.doorbell = make([]mmio.Block, depth), ring, doorbell
}

// Reset forgets every request.
func (l *Lane) Reset() {
	l.Requests.Reset()
	l.limit = 0
}

// Address sets the destination of the requests that follow. It starts every batch, which makes
// it the place to notice ids that have come back.
func (l *Lane) Address(handle, qp uint16, qkey uint32) {
	l.head = l.head&^(math.MaxUint16<<destQPShift) | Head(qp)<<destQPShift
	l.handle, l.qkey = uint64(handle)<<handleShift, uint64(qkey)
	if l.retired.Peek() != l.reclaimed {
		l.limit = 0
	}
}

// InUse reports whether Init was called.
func (l *Lane) InUse() bool { return l.mask != 0 }

// Open reports whether a request can be added without Prepare.
func (l *Lane) Open() bool { return l.next < l.limit }

// Prepare opens the lane for as many requests as have an id and the same phase. It reports
// whether there is one.
func (l *Lane) Prepare() bool {
	l.Reclaim()
	slots := uint64(len(l.ring))
	l.limit, l.head = min(l.end, l.next|(slots-1)+1), l.head&^headPhase
	if l.next&slots != 0 { // an odd lap
		l.head |= headPhase
	}
	return l.Open()
}

// Next returns the descriptor of the request that is added next.
func (l *Lane) Next() *Descriptor { return (*Descriptor)(at(l.staged, l.next-l.posted.Peek())) }

// Start fills the first half of a descriptor, for the request that got the id index. Its
// reserved word stays zero for good.
func (l *Lane) Start(d *Descriptor, index uint16, h Head) *Descriptor {
	d[headWord], d[handleWord], d[qkeyWord] = uint64(l.head^(h^usualHead)|Head(index)), l.handle, l.qkey
	return d
}

// Single reports whether the batch is one request that needs nothing but [mmio.PushBlock].
func (l *Lane) Single() bool { return l.next-l.posted.Peek()-1 == l.second }

// AllowSingle says that a batch needs nothing but to be pushed.
func (l *Lane) AllowSingle() { l.second = 0 }

// PublishSingle publishes such a batch, and returns the arguments of that call.
func (l *Lane) PublishSingle() (dst, src *mmio.Block, doorbell *uint32, count uint32) {
	n := l.next
	l.posted.Store(n)
	return at(l.ring, (n-1)&l.mask), unsafe.SliceData(l.staged), l.doorbell, uint32(uint16(n))
}

// Push publishes the batch and sends it to the device, with a doorbell after every most
// descriptors.
func (l *Lane) Push(most int) {
	count, batch := int(l.posted.Load()), l.staged[:l.Pending()]
	l.Publish()
	for len(batch) > 0 {
		n := min(len(batch), most)
		mmio.Push(l.ring, count&(len(l.ring)-1), batch[:n], l.doorbell, uint32(uint16(count+n)))
		count, batch = count+n, batch[n:]
	}
}

// Abort forgets the requests that are not published.
func (l *Lane) Abort() {
	for first := l.posted.Load(); l.next > first; l.next-- {
		index := uint16(l.staged[l.next-first-1][headWord])
		l.table[index].work.Store(0)
		l.ids[l.end-l.next] = index
	}
	l.limit = 0
}

// OneBuffer returns the head of an OpSend, OpRead or OpWrite of one buffer.
func OneBuffer(op driver.Op) Head {
	switch op {
	case driver.OpSend:
		return HeadSend | HeadCount
	case driver.OpRead:
		return HeadRead | HeadCount
	default:
		return HeadWrite | HeadCount
	}
}

// A Destination is an address handle that descriptors name by a number.
type Destination interface{ Number() uint16 }
