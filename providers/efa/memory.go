package efa

import (
	"unsafe"

	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/mmio"
)

// This file holds all of the package's unsafe code.

const (
	sendDescriptorSize = uint32(unsafe.Sizeof(abi.EFATXWQE{}))
	recvDescriptorSize = uint32(unsafe.Sizeof(abi.EFARXDesc{}))
	shortEntrySize     = uint32(unsafe.Sizeof(abi.EFARXCDesc{}))
	longEntrySize      = uint32(unsafe.Sizeof(abi.EFARXCDescEx{}))
)

// An entryHead is the first word of a completion entry, which the device writes last.
type entryHead uint32

const (
	statusShift = 8 * unsafe.Offsetof(abi.EFACDescCommon{}.Status)
	flagsShift  = 8 * unsafe.Offsetof(abi.EFACDescCommon{}.Flags)
)

// entry returns the next entry. The mask keeps it in range, which the compiler cannot tell.
func (s *subCQ) entry() *abi.EFARXCDesc {
	offset := uintptr(s.next&uint32(len(s.entries)-1)) * unsafe.Sizeof(s.entries[0])
	return (*abi.EFARXCDesc)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(s.entries)), offset))
}

func loadHead(e *abi.EFARXCDesc) entryHead {
	return entryHead(mmio.Read32((*uint32)(unsafe.Pointer(e))))
}

func (h entryHead) requestID() uint16 { return uint16(h) }
func (h entryHead) status() uint8     { return uint8(h >> statusShift) }
func (h entryHead) flags() uint8      { return uint8(h >> flagsShift) }

// asLongEntry is for a ring of long entries only.
func asLongEntry(e *abi.EFARXCDesc) *abi.EFARXCDescEx { return (*abi.EFARXCDescEx)(unsafe.Pointer(e)) }

func wordsOf(d *abi.EFARXDesc) *[2]uint64 { return (*[2]uint64)(unsafe.Pointer(d)) }
