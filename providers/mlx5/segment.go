package mlx5

import (
	"math"

	"github.com/goverbs/goverbs/internal/abi"
	"github.com/goverbs/goverbs/internal/driver"
)

// Both tables have an entry for every byte, which spares a bounds check.

var opcodes = [math.MaxUint8 + 1]uint8{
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

// controlFlags gives the last byte of a control segment's flags word.
var controlFlags = func() (table [math.MaxUint8 + 1]uint8) {
	for i := range table {
		flags := driver.Flags(i)
		if flags&driver.Unsignaled == 0 {
			table[i] |= abi.Mlx5WQECtrlCQUpdate
		}
		if flags&driver.Solicited != 0 {
			table[i] |= abi.Mlx5WQECtrlSolicited
		}
		if flags&driver.Fence != 0 {
			table[i] |= abi.Mlx5FenceModeSmallAndFence
		}
	}
	return table
}()

// maxByteCount is the most that a data segment holds: its top bit marks inline data.
const maxByteCount = abi.Mlx5InlineSeg - 1

func blocksOf(segments uint32) uint32 {
	return (segments + abi.Mlx5SendWQEBBNumDS - 1) / abi.Mlx5SendWQEBBNumDS
}

// setControl writes a control segment without immediate data.
func (s *segment) setControl(position uint32, opcode uint8, qp, segments uint32, flags uint8) {
	s[1] = 0
	c := s.control()
	c.OpmodIdxOpcode = abi.ToBE32(uint32(uint16(position))<<abi.Mlx5WQECtrlWQEIndexShift | uint32(opcode))
	c.QPNDS = abi.ToBE32(qp<<abi.Mlx5WQECtrlQPNShift | segments)
	c.FmCeSe = flags
}

// segments returns the size of the WQE that a control segment starts.
func (s *segment) segments() uint32 { return s.control().QPNDS.Get() & abi.Mlx5WQECtrlDSMask }

func (s *segment) setRemote(t driver.Target) {
	*s.remote() = abi.Mlx5WQERaddrSeg{Raddr: abi.ToBE64(t.Addr), RKey: abi.ToBE32(t.Key)}
}

// setBuffer writes a data segment of up to 2 GiB, which is what the device reads
// a count of zero as.
func (s *segment) setBuffer(b driver.SGE) {
	*s.data() = abi.Mlx5WQEDataSeg{ByteCount: abi.ToBE32(b.Len & maxByteCount), LKey: abi.ToBE32(b.Key), Addr: abi.ToBE64(b.Addr)}
}

// setEnd ends a receive's list of buffers before the end of its WQE.
func (s *segment) setEnd() {
	*s.data() = abi.Mlx5WQEDataSeg{LKey: abi.ToBE32(abi.Mlx5TerminateScatterListLKey)}
}

func (s *segment) setInlineSize(size uint32) {
	s.inline().ByteCount = abi.ToBE32(size | abi.Mlx5InlineSeg)
}

// scatter writes a receive's buffers at an offset where room segments fit.
func (r ring) scatter(offset uint32, buffers []driver.SGE, room int) {
	for _, b := range buffers {
		r.segment(offset).setBuffer(b)
		offset += segmentSize
	}
	if len(buffers) < room {
		r.segment(offset).setEnd()
	}
}
