package wqe

import (
	"unsafe"

	"github.com/goverbs/goverbs/internal/latch"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/mmio"
)

// A RecvLane is a receive queue whose WQEs the device takes in order. Requests
// are numbered from zero. The zero value never has room.
//
// It keeps less than a queue.Ledger does, since each store that is still under
// way holds up the next taking of the queue's lock.
type RecvLane struct {
	posted, retired latch.Counter
	ids             *uint64 // one for each WQE
	mask, depth     uint32
	Record          *uint32 // the doorbell
	Ring            Ring
	Size            uint32 // of a WQE
}

// A Receiver is a receive queue that works through a lane.
type Receiver interface {
	// StageWQEs is as that of a [Sender].
	StageWQEs(*RecvLane)
}

// Init makes the lane take depth requests, in WQEs of a size that fill memory.
func (l *RecvLane) Init(memory []byte, size, depth int) {
	count := len(memory) / size
	l.Ring, l.Size, l.ids = RingOf(memory), uint32(size), &make([]uint64, count)[0]
	l.mask, l.depth = uint32(count-1), uint32(depth)
}

// MoveTo makes another lane what this one is, before its first request.
func (l *RecvLane) MoveTo(to *RecvLane) {
	to.ids, to.mask, to.depth = l.ids, l.mask, l.depth
	to.Record, to.Ring, to.Size = l.Record, l.Ring, l.Size
}

// Next returns the number of the next request, and how many slots are free.
func (l *RecvLane) Next() (n, room uint64) {
	n = l.posted.Load()
	return n, uint64(l.depth) - (n - l.retired.Load())
}

// ID returns where the id of request n is kept.
func (l *RecvLane) ID(n uint64) *uint64 {
	return (*uint64)(unsafe.Add(unsafe.Pointer(l.ids), uintptr(uint32(n)&l.mask)*8))
}

// Offset returns that of the WQE of request n.
func (l *RecvLane) Offset(n uint64) uint32 { return uint32(n) * l.Size }

// EndAfter ends a WQE's list of buffers after the first.
func (l *RecvLane) EndAfter(first *Segment) {
	if l.Size > SegmentSize {
		(*[2]Segment)(unsafe.Pointer(first))[1] = endOfList
	}
}

var endOfList = func() (s Segment) {
	s.SetEnd()
	return s
}()

// Publish hands over the requests before number next. Its barrier keeps the
// device from fetching a WQE that is half written.
func (l *RecvLane) Publish(next uint64) {
	l.posted.Store(next)
	mmio.Publish(l.Record, Counter(uint32(next)))
}

// Oldest returns the number of the request that Retire would free.
func (l *RecvLane) Oldest() uint64 { return l.retired.Load() }

// Retire frees the oldest request's slot. It returns false if there is none.
func (l *RecvLane) Retire() (id uint64, ok bool) {
	n := l.retired.Peek()
	if n == l.posted.Load() {
		return 0, false
	}
	id = *l.ID(n)
	l.retired.Store(n + 1)
	return id, true
}

// Posted counts the requests that were handed over.
func (l *RecvLane) Posted() uint64 { return l.posted.Load() }

// Outstanding counts the requests that were not retired.
func (l *RecvLane) Outstanding() int {
	retired := l.retired.Load()
	return int(l.posted.Load() - retired)
}

// Reset forgets all requests. Nobody posts or retires meanwhile.
func (l *RecvLane) Reset() {
	l.retired.Store(0)
	l.Publish(0)
}

// Counter is how a doorbell record holds a work queue's position.
func Counter(n uint32) uint32 { return uint32(abi.ToBE32(uint32(uint16(n)))) }
