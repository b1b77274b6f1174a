package pci

import (
	"slices"
	"sync/atomic"
	"unsafe"
)

// memory is the guest's physical memory.
type memory []region

type region struct {
	base uint64
	data []byte
}

func (m memory) slice(addr, n uint64) ([]byte, bool) {
	for _, r := range m {
		size := uint64(len(r.data))
		if offset := addr - r.base; addr >= r.base && offset <= size && n <= size-offset {
			return r.data[offset : offset+n : offset+n], true
		}
	}
	return nil, false
}

// add maps size bytes of a file at a guest-physical address.
func (m *memory) add(fd int, base, size, offset uint64) error {
	data, err := mapShared(fd, offset, size)
	if err == nil {
		*m = append(*m, region{base, data})
	}
	return err
}

// remove unmaps the regions that start within a range.
func (m *memory) remove(base, size uint64) {
	*m = slices.DeleteFunc(*m, func(r region) bool {
		inside := r.base-base < size
		if inside {
			unmap(r.data)
		}
		return inside
	})
}

func (m *memory) clear() { m.remove(0, ^uint64(0)) }

// Publish copies a queue entry into guest memory so that a guest polling the
// 4-byte word at offset owner sees that word change last. The word must be
// aligned in guest memory.
func Publish(to, entry []byte, owner int) {
	copy(to[:owner], entry)
	copy(to[owner+4:], entry[owner+4:])
	atomic.StoreUint32(word(to[owner:]), *word(entry[owner:]))
}

// Load reads an aligned 4-byte word that the guest may be writing, before any
// later read of guest memory.
func Load(from []byte) (b [4]byte) {
	*word(b[:]) = atomic.LoadUint32(word(from))
	return b
}

func word(b []byte) *uint32 { return (*uint32)(unsafe.Pointer((*[4]byte)(b))) }
