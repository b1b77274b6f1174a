package kit

import (
	"slices"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/pci"
)

// Pieces is a run of bytes scattered over guest or device memory.
type Pieces [][]byte

// Size returns the length of the run.
func (p Pieces) Size() (n uint64) {
	for _, b := range p {
		n += uint64(len(b))
	}
	return n
}

// Bytes returns a copy of the run.
func (p Pieces) Bytes() []byte { return slices.Concat(p...) }

// Fill copies from another run, as far as both reach.
func (p Pieces) Fill(from ...[]byte) {
	var source []byte
	for _, to := range p {
		for len(to) > 0 && (len(source) > 0 || len(from) > 0) {
			if len(source) == 0 {
				source, from = from[0], from[1:]
			}
			n := copy(to, source)
			to, source = to[n:], source[n:]
		}
	}
}

// A PageList is memory that the driver has described page by page: a ring, or a region.
type PageList struct {
	Pages    []uint64 // bus addresses
	PageSize uint64
	Skip     uint64 // where the memory starts, counted from the start of the first page
}

// Holds reports whether the list is long enough for size bytes.
func (l PageList) Holds(size uint64) bool {
	return size == 0 || Within(l.Skip, size, uint64(len(l.Pages))*l.PageSize)
}

// Address returns the bus address of a byte that the list holds.
func (l PageList) Address(offset uint64) uint64 {
	offset += l.Skip
	return l.Pages[offset/l.PageSize] + offset%l.PageSize
}

// Resolve returns the guest memory of a range that the list holds.
func (l PageList) Resolve(bus *pci.Bus, offset, length uint64) (found Pieces) {
	for length > 0 {
		step := min(length, l.PageSize-(l.Skip+offset)%l.PageSize)
		found = append(found, bus.Memory(l.Address(offset), step))
		offset, length = offset+step, length-step
	}
	return found
}

// Within reports whether length bytes from offset on lie in the first size bytes. It cannot overflow.
func Within(offset, length, size uint64) bool { return offset <= size && length <= size-offset }

// Rights is a set of the things that a key or a QP allows.
type Rights uint8

// The rights. Every key allows local reads, so that right is the empty set.
const (
	LocalWrite Rights = 1 << iota
	RemoteWrite
	RemoteRead
	RemoteAtomic

	LocalRead Rights = 0
)

// Allow reports whether the set has all of the needed rights.
func (r Rights) Allow(needed Rights) bool { return r&needed == needed }

// A Segment is a range of the addresses behind a key, as a WQE names it.
type Segment struct {
	Addr, Length uint64
	Key          uint32
}

// TotalLength returns the length of a list of segments.
func TotalLength(segments []Segment) (n uint64) {
	for _, s := range segments {
		n += s.Length
	}
	return n
}

// A Region is registered memory. Its page list must hold Length bytes.
type Region struct {
	PageList
	Key, PD       uint32
	Start, Length uint64
	Rights        Rights
}

// Translate returns the guest memory of a segment, if the region allows that access to it.
// A nil region allows none.
func (r *Region) Translate(bus *pci.Bus, s Segment, pd uint32, needed Rights) (Pieces, bool) {
	if r == nil || r.Key != s.Key || r.PD != pd || !r.Rights.Allow(needed) {
		return nil, false
	}
	if s.Addr < r.Start || !Within(s.Addr-r.Start, s.Length, r.Length) {
		return nil, false
	}
	return r.Resolve(bus, s.Addr-r.Start, s.Length), true
}
