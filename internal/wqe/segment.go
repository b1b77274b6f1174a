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

var opcodes = [...]uint8{
	driver.OpSend:           abi.Mlx5OpcodeSend,
	driver.OpSendImm:        abi.Mlx5OpcodeSendImm,
	driver.OpSendInvalidate: abi.Mlx5OpcodeSendInval,
	driver.OpWrite:          abi.Mlx5OpcodeRDMAWrite,
	driver.OpWriteImm:       abi.Mlx5OpcodeRDMAWriteImm,
	driver.OpRead:           abi.Mlx5OpcodeRDMARead,
	driver.OpFetchAdd:       abi.Mlx5OpcodeAtomicFa,
	driver.OpCompareSwap:    abi.Mlx5OpcodeAtomicCs,
	driver.OpBind:           abi.Mlx5OpcodeUMR,
	driver.OpInvalidate:     abi.Mlx5OpcodeUMR,
	driver.OpSendTSO:        abi.Mlx5OpcodeLSO,
	driver.OpMarker:         abi.Mlx5OpcodeNop,
}

// Control returns the segment as the first of a send queue's WQE.
func (s *Segment) Control() *abi.Mlx5WQECtrlSeg { return (*abi.Mlx5WQECtrlSeg)(unsafe.Pointer(s)) }

// SetControl writes a control segment without immediate data.
func (s *Segment) SetControl(position uint32, op driver.Op, flags driver.Flags, qp, segments uint32) {
	s[1] = 0
	c := s.Control()
	c.OpmodIdxOpcode = abi.ToBE32(uint32(uint16(position))<<abi.Mlx5WQECtrlWQEIndexShift | uint32(opcodes[op]))
	c.QPNDS = abi.ToBE32(qp<<abi.Mlx5WQECtrlQPNShift | segments)
	if flags&driver.Unsignaled == 0 {
		c.FmCeSe |= abi.Mlx5WQECtrlCQUpdate
	}
	if flags&driver.Solicited != 0 {
		c.FmCeSe |= abi.Mlx5WQECtrlSolicited
	}
	if flags&driver.Fence != 0 {
		c.FmCeSe |= abi.Mlx5FenceModeSmallAndFence
	}
}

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
	(*abi.Mlx5WQEDataSeg)(unsafe.Pointer(s)).Addr = abi.ToBE64(b.Addr)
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
