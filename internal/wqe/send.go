package wqe

import (
	"unsafe"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/mmio"
)

// The methods of the lanes are cut to the compiler's budget for inlining.

// A SendLane writes the requests of a send queue that take one block and need
// no more than it knows. It is closed until the provider opens it.
type SendLane struct {
	Ring   Ring
	Ledger driver.Ledger

	// Skew is by how many blocks the position in the ring is ahead of the
	// count of requests.
	Skew uint32

	// Record and Register are the doorbell. Alone says that the register is the
	// QP's own and that every request of the batch took the lane.
	Record   *uint32
	Register *BlueFlame
	Alone    bool

	limit    uint64                    // the first request that may not take the lane
	controls [driver.OpRead + 1]uint64 // how the control segment starts, at position zero
	flags    [laneFlags + 1]uint64     // how it ends
}

const laneFlags = driver.Unsignaled | driver.Solicited | driver.Fence

// A Sender is a send queue that has a lane.
type Sender interface{ Lane() *SendLane }

// Prepare tells the lane of its QP.
func (l *SendLane) Prepare(qp uint32) {
	var s Segment
	for op, segments := range map[driver.Op]uint32{driver.OpSend: 2, driver.OpWrite: 3, driver.OpRead: 3} {
		s.SetControl(0, op, 0, qp, segments)
		l.controls[op] = s[0]
	}
	for flags := range laneFlags + 1 {
		s.SetControl(0, driver.OpSend, flags, qp, 0)
		l.flags[flags] = s[1]
	}
}

// Open admits as many requests as have a slot now, but for the last, which is
// the ledger's to give. So the lane never reads what the poller writes.
func (l *SendLane) Open() { l.limit = l.Ledger.Next() + max(l.Ledger.Room(), 1) - 1 }

// Close admits no more. It leaves a closed lane untouched.
func (l *SendLane) Close() {
	if l.limit != 0 {
		l.limit = 0
	}
}

// Takes reports whether the next request may take the lane.
func (l *SendLane) Takes(flags driver.Flags) bool {
	return flags <= laneFlags && l.Ledger.Next() < l.limit
}

// Head returns the position of the next WQE.
func (l *SendLane) Head() uint32 { return uint32(l.Ledger.Next()) + l.Skew }

// Add records an OpSend, OpWrite or OpRead, and returns the position of its WQE.
func (l *SendLane) Add(id uint64, op driver.Op, flags driver.Flags, size uint32) uint32 {
	return uint32(l.Ledger.Add(driver.Entry{ID: id, Len: size, Op: op, Flags: flags})) + l.Skew
}

// Start writes the control segment of such a request with one buffer.
func (l *SendLane) Start(position uint32, op driver.Op, flags driver.Flags) *Block {
	b := l.Ring.Block(position)
	b[0][0] = l.controls[op] | uint64(abi.ToBE16(uint16(position)))<<abi.Mlx5WQECtrlWQEIndexShift
	b[0][1] = l.flags[flags]
	return b
}

// Single reports whether the batch is one request that the lane can ring for,
// with [mmio.RingBlock]. All other batches are the provider's to commit.
func (l *SendLane) Single() bool { return l.Alone && l.Ledger.Pending() == 1 }

// Publish ends such a batch, and returns the record's new value and the WQE.
func (l *SendLane) Publish() (count uint32, entry *mmio.Block) {
	head := l.Head()
	l.Ledger.Publish()
	return Counter(head), (*mmio.Block)(unsafe.Pointer(l.Ring.Block(head - 1)))
}

// Body returns the segment for a request's data, and writes the one before it
// if op has a remote side.
func (b *Block) Body(op driver.Op, remote driver.Target) *Segment {
	if op == driver.OpSend {
		return &b[1]
	}
	b[1].SetRemote(remote)
	return &b[2]
}

// InlineRoom returns how much inline data fits in the block of an OpSend or
// OpWrite.
func InlineRoom(op driver.Op) int {
	if op == driver.OpSend {
		return BlockSize - SegmentSize - int(InlineHeaderSize)
	}
	return BlockSize - 2*SegmentSize - int(InlineHeaderSize)
}

// Widen corrects the size that Start wrote, for so many bytes of inline data.
func (b *Block) Widen(size int) {
	b[0].Control().QPNDS += abi.ToBE32((uint32(size) + InlineHeaderSize - 1) / SegmentSize)
}

// Inline writes the header of inline data, and returns where the data goes.
func (s *Segment) Inline(size int) *Room {
	s.SetInlineSize(uint32(size))
	return (*Room)(unsafe.Add(unsafe.Pointer(s), InlineHeaderSize))
}

// A Room takes the inline data of one block.
type Room [BlockSize - SegmentSize - InlineHeaderSize]byte

// FillShort copies data of one to two segments' length, in two moves that may
// overlap. It reports false, and does nothing, for any other length.
func (r *Room) FillShort(data []byte) bool {
	last := len(data) - SegmentSize
	if uint(last) > SegmentSize {
		return false
	}
	from := unsafe.Pointer(unsafe.SliceData(data))
	*(*[SegmentSize]byte)(r[:]) = *(*[SegmentSize]byte)(from)
	*(*[SegmentSize]byte)(unsafe.Add(unsafe.Pointer(r), last)) = *(*[SegmentSize]byte)(unsafe.Add(from, last))
	return true
}
