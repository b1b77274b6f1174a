package llq

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/mmio"
)

// A Lane stages a batch of send descriptors in ordinary memory. The ring on the device may not be
// written further ahead than one doorbell covers, and nothing written there can be taken back.
// The zero Lane is never open.
type Lane struct {
	Requests
	limit  uint64 // the first request that needs Prepare
	staged []mmio.Block
	slots  uint64 // of the ring, a power of two

	// What the next descriptors share, as their words.
	head         Head // the destination's QP, and the phase
	handle, qkey uint64
}

// A Sender is a send queue that has a lane.
type Sender interface{ Staging() *Lane }

// Init makes room for depth requests, which go to a ring of so many slots.
func (l *Lane) Init(depth, slots uint32) {
	l.Requests.Init(depth)
	l.staged, l.slots = make([]mmio.Block, depth), uint64(slots)
}

// Reset forgets every request.
func (l *Lane) Reset() {
	l.Requests.Reset()
	l.limit = 0
}

// Address sets the destination of the requests that follow. It starts every batch, which makes
// it the place to notice ids that have come back.
func (l *Lane) Address(handle, qp uint16, qkey uint32) {
	l.head = l.head&headPhase | Head(qp)<<destQPShift
	l.handle, l.qkey = uint64(handle)<<handleShift, uint64(qkey)
	if l.retired.Load() != l.reclaimed {
		l.limit = 0
	}
}

// Open reports whether a request can be added without Prepare.
func (l *Lane) Open() bool { return l.next < l.limit }

// Prepare opens the lane for as many requests as have an id and the same phase. It reports
// whether there is one.
func (l *Lane) Prepare() bool {
	l.Reclaim()
	l.limit, l.head = min(l.end, l.next|(l.slots-1)+1), l.head&^headPhase
	if l.next&l.slots != 0 { // an odd lap
		l.head |= headPhase
	}
	return l.Open()
}

// Start fills the first half of the descriptor of the request that was just added, and got the
// id index. Its reserved word stays zero for good.
func (l *Lane) Start(index uint16, h Head) *Descriptor {
	d := (*Descriptor)(at(l.staged, l.next-l.posted.Load()-1))
	d[headWord], d[handleWord], d[qkeyWord] = uint64(l.head|h|Head(index)), l.handle, l.qkey
	return d
}

// Batch returns the first n staged descriptors.
func (l *Lane) Batch(n uint64) []mmio.Block { return l.staged[:n] }

// Abort forgets the requests that are not published.
func (l *Lane) Abort() {
	for first := l.posted.Load(); l.next > first; l.next-- {
		index := uint16(l.staged[l.next-first-1][headWord])
		l.table[index].serial.Store(0)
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
