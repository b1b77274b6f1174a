package wqe

import (
	"unsafe"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// A control segment is built as two words. These are the places of its fields within them.
const (
	indexShift    = 8  // of the WQE's position, in the first word
	opcodeShift   = 24 // likewise
	qpShift       = 32
	segmentsShift = 56
	flagsShift    = 8 * (unsafe.Offsetof(abi.Mlx5WQECtrlSeg{}.FmCeSe) - 8) // in the second word
	immShift      = 8 * (unsafe.Offsetof(abi.Mlx5WQECtrlSeg{}.GeneralID) - 8)
)

// These tables are constants, with a byte for each entry. Unlike arrays, the compiler looks them up itself.
const (
	commonOpcodes = abi.Mlx5OpcodeSend<<(8*(driver.OpSend-1)) |
		abi.Mlx5OpcodeSendImm<<(8*(driver.OpSendImm-1)) |
		abi.Mlx5OpcodeSendInval<<(8*(driver.OpSendInvalidate-1)) |
		abi.Mlx5OpcodeRDMAWrite<<(8*(driver.OpWrite-1)) |
		abi.Mlx5OpcodeRDMAWriteImm<<(8*(driver.OpWriteImm-1)) |
		abi.Mlx5OpcodeRDMARead<<(8*(driver.OpRead-1)) |
		abi.Mlx5OpcodeAtomicFa<<(8*(driver.OpFetchAdd-1)) |
		abi.Mlx5OpcodeAtomicCs<<(8*(driver.OpCompareSwap-1))

	everyEntry = 0x01010101_01010101
	flagBits   = abi.Mlx5WQECtrlCQUpdate*(everyEntry&0x00ff00ff_00ff00ff) | // without Unsignaled
		abi.Mlx5WQECtrlSolicited*(everyEntry&0xffff0000_ffff0000) | // with Solicited
		abi.Mlx5FenceModeSmallAndFence*(everyEntry&0xffffffff_00000000) // with Fence
)

// An Opcode is the device's name for an operation.
type Opcode uint8

// OpcodeOf returns the opcode of a send, write, read or atomic.
func OpcodeOf(op driver.Op) Opcode { return Opcode(uint64(commonOpcodes) >> ((op - 1) * 8 & 63)) }

// firstWord is that of the WQE at a position, without the QP's number.
func firstWord(position uint32, opcode Opcode, segments uint32) uint64 {
	return uint64(abi.ToBE16(uint16(position)))<<indexShift | uint64(opcode)<<opcodeShift | uint64(segments)<<segmentsShift
}

func secondWord(flags driver.Flags, imm uint32) uint64 {
	return uint64(uint8(uint64(flagBits)>>(flags&7*8)))<<flagsShift | uint64(abi.ToBE32(imm))<<immShift
}
