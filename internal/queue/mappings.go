package queue

import (
	"fmt"
	"os"
	"unsafe"

	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// Mappings are the rings and doorbells that an object has mapped from its device.
type Mappings struct {
	Kernel *kernel.Context
	// Err is the first failure, after which nothing more is mapped.
	Err error

	all [][]byte
}

// Map maps count values, which start offset bytes into the area that the driver calls key. It returns nil on a failure.
func Map[T any](m *Mappings, what string, key uint64, offset, count uint32, prot kernel.Protection) []T {
	if m.Err != nil {
		return nil
	}
	var element T
	page := os.Getpagesize()
	size := (int(offset) + int(count)*int(unsafe.Sizeof(element)) + page - 1) / page * page
	b, err := m.Kernel.Mmap(key, size, prot)
	if err != nil {
		m.Err = fmt.Errorf("map the %s: %w", what, err)
		return nil
	}
	m.all = append(m.all, b)
	return unsafe.Slice((*T)(unsafe.Pointer(&b[offset])), count)
}

// Doorbell maps one register.
func (m *Mappings) Doorbell(key uint64, offset uint32) *uint32 {
	return unsafe.SliceData(Map[uint32](m, "doorbell", key, offset, 1, kernel.Writable))
}

// Unmap releases all.
func (m *Mappings) Unmap() {
	for _, b := range m.all {
		kernel.Unmap(b)
	}
	m.all = nil
}
