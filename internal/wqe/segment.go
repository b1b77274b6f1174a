package wqe

import (
	"unsafe"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// A Segment is any one segment of a WQE.
type Segment [SegmentSize / 8]uint64

// A Block is the unit of a send ring.
type Block [BlockSize / SegmentSize]Segment

// Control returns the segment as the first of a send queue's WQE.
func (s *Segment) Control() *abi.Mlx5WQECtrlSeg { return (*abi.Mlx5WQECtrlSeg)(unsafe.Pointer(s)) }

// Segments returns the size of the WQE that a control segment starts.
func (s *Segment) Segments() uint32 { return s.Control().QPNDS.Get() & abi.Mlx5WQECtrlDSMask }

// SetRemote writes the segment that names a peer's memory.
func (s *Segment) SetRemote(t driver.Target) {
	(*abi.Mlx5WQERaddrSeg)(unsafe.Pointer(s)).Raddr = abi.ToBE64(t.Addr)
	s[1] = uint64(abi.ToBE32(t.Key)) // and the reserved word
}

// SetBuffer writes a data segment. It is below 2 GiB, like every message.
func (s *Segment) SetBuffer(b driver.SGE) {
	s[0] = uint64(abi.ToBE64(uint64(b.Len)<<32 | uint64(b.Key))) // ByteCount and LKey, in one store
	s[1] = uint64(abi.ToBE64(b.Addr))
}

// Buffer reads a data segment. It reports false for the end of a list.
func (s *Segment) Buffer() (b driver.SGE, ok bool) {
	d := (*abi.Mlx5WQEDataSeg)(unsafe.Pointer(s))
	return driver.SGE{Addr: d.Addr.Get(), Len: d.ByteCount.Get(),
		Key: d.LKey.Get()}, d.LKey.Get() != abi.Mlx5TerminateScatterListLKey
}

// SetOperands writes the segment of an OpFetchAdd or an OpCompareSwap.
func (s *Segment) SetOperands(op driver.Op, operand, swap uint64) {
	a := (*abi.Mlx5WQEAtomicSeg)(unsafe.Pointer(s))
	if op == driver.OpCompareSwap {
		a.SwapAdd, a.Compare = abi.ToBE64(swap), abi.ToBE64(operand)
	} else {
		a.SwapAdd = abi.ToBE64(operand)
	}
}

// SetEnd ends a receive's list of buffers before the end of its WQE.
func (s *Segment) SetEnd() { s.SetBuffer(driver.SGE{Key: abi.Mlx5TerminateScatterListLKey}) }

// SetInlineSize starts a segment of inline data.
func (s *Segment) SetInlineSize(size uint32) {
	(*abi.Mlx5WQEInlineSeg)(unsafe.Pointer(s)).ByteCount = abi.ToBE32(size | abi.Mlx5InlineSeg)
}

// Scatter writes a receive's buffers at an offset where room segments fit.
func (r Ring) Scatter(offset uint32, buffers []driver.SGE, room int) {
	for _, b := range buffers {
		r.Segment(offset).SetBuffer(b)
		offset += SegmentSize
	}
	if len(buffers) < room {
		r.Segment(offset).SetEnd()
	}
}
