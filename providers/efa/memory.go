package efa

import (
	"fmt"
	"os"
	"unsafe"

	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/mmio"
)

// This file holds all of the package's unsafe code.

// mapper maps an object's rings and doorbells. After a failure it maps nothing more.
type mapper struct {
	kernel   *kernel.Context
	mappings [][]byte
	err      error
}

// mapArray maps count values, which start offset bytes into the area that the driver calls key.
func mapArray[T any](m *mapper, what string, key uint64, offset, count uint32, prot kernel.Protection) []T {
	if m.err != nil {
		return nil
	}
	var element T
	page := os.Getpagesize()
	size := (int(offset) + int(count)*int(unsafe.Sizeof(element)) + page - 1) / page * page
	b, err := m.kernel.Mmap(key, size, prot)
	if err != nil {
		m.err = fmt.Errorf("map the %s: %w", what, err)
		return nil
	}
	m.mappings = append(m.mappings, b)
	return unsafe.Slice((*T)(unsafe.Pointer(&b[offset])), count)
}

func (m *mapper) doorbell(key uint64, offset uint32) *uint32 {
	return unsafe.SliceData(mapArray[uint32](m, "doorbell", key, offset, 1, kernel.Writable))
}

func (m *mapper) unmap() {
	for _, b := range m.mappings {
		kernel.Unmap(b)
	}
	m.mappings = nil
}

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
