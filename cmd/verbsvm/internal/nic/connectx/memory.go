package connectx

import (
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/pci"
)

// doorbellRecord reads a counter that software keeps in memory.
func (d *Device) doorbellRecord(addr uint64) uint32 {
	word := pci.Load(d.bus.Memory(addr&^3, 4))
	return be.Uint32(word[:])
}

// newPageList takes the pages that end a command, if they hold size bytes.
func newPageList(in record, logPageSize, pageOffset uint32, size uint64) (kit.PageList, bool) {
	const offsetsInPage, maxShift = 64, 40
	if pageShift+logPageSize > maxShift {
		return kit.PageList{}, false
	}
	list := kit.PageList{PageSize: pageSize << logPageSize}
	list.Skip = uint64(pageOffset) * (list.PageSize / offsetsInPage)
	for _, page := range addresses(in.from(cmdPages)) {
		list.Pages = append(list.Pages, page&^(entrySize-1))
	}
	return list, list.Holds(size)
}

func addresses(b []byte) (list []uint64) {
	for ; len(b) >= 8; b = b[8:] {
		list = append(list, be.Uint64(b))
	}
	return list
}

// entrySize is that of a CQE, an EQE and a block of a send queue. None of them
// crosses a page.
const entrySize = 64

// read returns a copy of n bytes of a queue.
func (d *Device) read(pages kit.PageList, offset, n uint64) []byte {
	return pages.Resolve(d.bus, offset, n).Bytes()
}

// A ring is a queue that the device fills: a CQ or an EQ.
type ring struct {
	pages    kit.PageList
	logSize  uint32
	stride   uint64
	produced uint32
}

func newRing(in record, stride uint64) (ring, bool) {
	ctx := in.from(cmdContext)
	r := ring{logSize: ctx.get(queueLogSize), stride: stride}
	var ok bool
	r.pages, ok = newPageList(in, ctx.get(queueLogPageSize), ctx.get(queuePageOffset), stride<<r.logSize)
	return r, ok && r.logSize <= logMaxCQSize
}

func (r *ring) size() uint32 { return 1 << r.logSize }

// nextSlot returns the offset of the slot that the next entry goes to.
func (r *ring) nextSlot() uint64 { return uint64(r.produced%r.size()) * r.stride }

// produce appends an entry, setting the owner bit that ends it. In a slot of
// 128 bytes the entry takes the second half.
func (d *Device) produce(r *ring, entry *[entrySize]byte) {
	entry[entrySize-1] |= byte(r.produced >> r.logSize & 1)
	end := r.nextSlot() + r.stride
	pci.Publish(d.bus.Memory(r.pages.Address(end-entrySize), entrySize), entry[:], entrySize-4)
	r.produced++
}

// deviceMemory is the memory on the card, which the guest maps from the BAR.
type deviceMemory struct {
	data      [memicSize]byte
	allocated map[uint64]uint64 // lengths, by offset in the BAR
}

// slice returns a range that lies within one allocation.
func (m *deviceMemory) slice(offset, n uint64) ([]byte, bool) {
	for start, length := range m.allocated {
		if offset-start < length && n <= length-(offset-start) {
			return m.data[offset-memicStart:][:n], true
		}
	}
	return nil, false
}

func (d *Device) deviceMemoryAt(offset uint64, size int) []byte {
	b, ok := d.memory.slice(offset, uint64(size))
	if !ok {
		d.bus.Violation("access to device memory at %#x, which is not allocated", offset-memicStart)
	} else if size%4 != 0 || offset%4 != 0 {
		d.bus.Violation("access of %d bytes to device memory at %#x, which takes aligned 4-byte words",
			size, offset-memicStart)
	}
	return b
}

// allocate takes the start of the range that the driver has found free.
func (m *deviceMemory) allocate(in, out record) status {
	start, length := in.get64(memicAddress), in.get64(memicLength)
	if start-memicStart >= memicSize || length > memicStart+memicSize-start {
		return statusExhausted
	}
	m.allocated[start] = length
	clear(m.data[start-memicStart:][:length])
	out.put64(memicResult, start)
	return statusOK
}

func (m *deviceMemory) release(in, _ record) status {
	start := in.get64(memicAddress)
	if _, ok := m.allocated[start]; !ok {
		return statusBadResource
	}
	delete(m.allocated, start)
	return statusOK
}
