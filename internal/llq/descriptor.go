package llq

import (
	"unsafe"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/mmio"
)

// A Descriptor is an [abi.EFATXWQE] as whole words, which are faster to build than its fields.
type Descriptor mmio.Block

// A descriptor is exactly one write-combining block.
var _ [mmio.BlockSize]byte = [unsafe.Sizeof(abi.EFATXWQE{})]byte{}

// The indices of a descriptor's words, and the places of fields within them.
const (
	headWord    = unsafe.Offsetof(abi.EFATXMetaDesc{}.ReqID) / 8 // which is its lowest field
	handleWord  = unsafe.Offsetof(abi.EFATXMetaDesc{}.AH) / 8    // shared with the immediate data
	qkeyWord    = unsafe.Offsetof(abi.EFATXMetaDesc{}.QKey) / 8
	payloadWord = unsafe.Offsetof(abi.EFATXWQE{}.Data) / 8

	control1Shift = 8 * unsafe.Offsetof(abi.EFATXMetaDesc{}.Ctrl1)
	control2Shift = 8 * unsafe.Offsetof(abi.EFATXMetaDesc{}.Ctrl2)
	destQPShift   = 8 * unsafe.Offsetof(abi.EFATXMetaDesc{}.DestQPNum)
	countShift    = 8 * unsafe.Offsetof(abi.EFATXMetaDesc{}.Length)
	handleShift   = 8 * (unsafe.Offsetof(abi.EFATXMetaDesc{}.AH) % 8)
	keyShift      = 8 * unsafe.Offsetof(abi.EFATXBufDesc{}.LKey) // as in a remote buffer
)

// A Head is a descriptor's first word, or a part of it.
type Head uint64

// The parts of a head.
const (
	HeadSend        = headWhole | abi.EFASend<<control1Shift
	HeadRead        = headWhole | abi.EFARDMARead<<control1Shift
	HeadWrite       = headWhole | abi.EFARDMAWrite<<control1Shift
	HeadImm    Head = abi.EFATXMetaDescHasImmMask << control1Shift
	HeadInline Head = abi.EFATXMetaDescInlineMsgMask << control1Shift
	HeadCount  Head = 1 << countShift // times the number of buffers, or of inline bytes

	// One descriptor is the whole request, and it is signalled.
	headWhole Head = abi.EFATXMetaDescMetaDescMask<<control1Shift |
		(abi.EFATXMetaDescFirstMask|abi.EFATXMetaDescLastMask|abi.EFATXMetaDescCompReqMask)<<control2Shift
	headPhase Head = abi.EFATXMetaDescPhaseMask << control2Shift
)

// Fields returns the descriptor field by field.
func (d *Descriptor) Fields() *abi.EFATXWQE { return (*abi.EFATXWQE)(unsafe.Pointer(d)) }

// SetPayload fills the second half of the descriptor of an OpSend, OpRead or OpWrite of one buffer.
func (d *Descriptor) SetPayload(op driver.Op, local driver.SGE, remote driver.Target) {
	own := uint64(local.Len) | uint64(local.Key&abi.EFATXBufDescLKeyMask)<<keyShift
	if op == driver.OpSend {
		d[payloadWord], d[payloadWord+1], d[payloadWord+2], d[payloadWord+3] = own, local.Addr, 0, 0
		return
	}
	d[payloadWord], d[payloadWord+1] = uint64(local.Len)|uint64(remote.Key)<<keyShift, remote.Addr
	d[payloadWord+2], d[payloadWord+3] = own, local.Addr
}
