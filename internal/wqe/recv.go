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
// It keeps less than a driver.Ledger does, since each store that is still under
// way holds up the next taking of the queue's lock.
type RecvLane struct {
	Ring   Ring
	Size   uint32  // of a WQE
	Record *uint32 // the doorbell

	ids             []uint64
	mask, depth     uint64
	posted, retired latch.Counter
}

// A Receiver is a receive queue that has a lane.
type Receiver interface{ Lane() *RecvLane }

// Init makes the lane take depth requests, in WQEs of a size that fill memory.
func (l *RecvLane) Init(memory []byte, size, depth int) {
	l.Ring, l.Size, l.ids = RingOf(memory), uint32(size), make([]uint64, len(memory)/size)
	l.mask, l.depth = uint64(len(l.ids)-1), uint64(depth)
}

// Next returns the number of the next request, and how many slots are free.
func (l *RecvLane) Next() (n, room uint64) {
	n = l.posted.Load()
	return n, l.depth - (n - l.retired.Load())
}

// ID returns where the id of request n is kept.
func (l *RecvLane) ID(n uint64) *uint64 {
	return (*uint64)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(l.ids)), n&l.mask*8))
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

// Retire frees the oldest request's slot. It returns false if there is none.
func (l *RecvLane) Retire() (id uint64, ok bool) {
	n := l.retired.Load()
	if n == l.posted.Load() {
		return 0, false
	}
	id = *l.ID(n)
	l.retired.Store(n + 1)
	return id, true
}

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
