package uverbs

import (
	"math/bits"
	"math/rand/v2"
	"os"
	"sync"
)

const (
	// Fresh IOVAs lie above every virtual address of a process, and stay
	// positive for a peer that keeps them in signed integers.
	freshIOVAStart = 1 << 62
	freshIOVAEnd   = 1 << 63

	// largestPage is the size of the largest huge page in common use.
	largestPage = 1 << 30
)

// freshIOVAs serves the whole process, because a card's keys outlive any one
// open Device. For the same reason each process starts at a random address.
var freshIOVAs = newIOVASpace()

// An iovaSpace hands out ranges of I/O virtual addresses in rising order. It
// starts over at its end, so an address recurs only after 4 EiB of others.
type iovaSpace struct {
	mu   sync.Mutex
	next uint64
}

func newIOVASpace() *iovaSpace {
	return &iovaSpace{next: freshIOVAStart + rand.Uint64N(freshIOVAEnd-freshIOVAStart)}
}

// take returns the IOVA for length bytes, at least one, at the address start.
//
// A device can translate by pages of some size only if the IOVA and the memory
// have the same offset in such a page (ib_umem_find_best_pgsz in the kernel).
// So the offset is kept for the largest page that the memory could fill.
func (s *iovaSpace) take(start, length uint64) uint64 {
	page := uint64(1) << (bits.Len64(length) - 1)
	page = min(max(page, uint64(os.Getpagesize())), largestPage)
	firstFrom := func(least uint64) uint64 { return least + (start-least)%page }

	s.mu.Lock()
	defer s.mu.Unlock()
	iova := firstFrom(s.next)
	if iova+length > freshIOVAEnd {
		iova = firstFrom(freshIOVAStart)
	}
	s.next = iova + length
	return iova
}

// checkIOVA refuses an address at which the device cannot serve the memory at start.
func (d *Device) checkIOVA(iova, start uint64, access Access) error {
	if d.traits.FixedAddress && iova != start {
		return faultf(ErrNotSupported, "%s knows memory only by its own address; leave out IOVA", d)
	}
	if d.traits.OnDemandNeedsAddress && access&AccessOnDemand != 0 && iova != start {
		return faultf(ErrNotSupported,
			"%s pages on demand only at the memory's own address; leave out AccessOnDemand, or IOVA and FreshIOVA", d)
	}
	return nil
}
