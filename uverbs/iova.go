package uverbs

import "sync/atomic"

const (
	// freshIOVABase lies above every virtual address of a process.
	freshIOVABase = 1 << 62

	// iovaAlignment is that of a huge page. A device can translate by huge pages
	// only where an IOVA and its memory have the same offset in one.
	iovaAlignment = 2 << 20
)

// An iovaSpace hands out I/O virtual addresses, each only once.
type iovaSpace struct{ used atomic.Uint64 }

// take returns the IOVA for length bytes at the address start.
func (s *iovaSpace) take(start, length uint64) uint64 {
	lead := start % iovaAlignment
	size := (lead + length + iovaAlignment - 1) / iovaAlignment * iovaAlignment
	return freshIOVABase + s.used.Add(size) - size + lead
}
