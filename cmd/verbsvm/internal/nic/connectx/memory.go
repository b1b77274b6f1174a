package connectx

import "github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/pci"

// dma returns a small structure in guest memory. For an address outside RAM,
// which the bus records as a violation, it returns zeros that lead nowhere.
func (d *Device) dma(addr, n uint64) []byte {
	if b, ok := d.bus.DMA(addr, n); ok {
		return b
	}
	return make([]byte, n)
}

// doorbellRecord reads a counter that software keeps in memory.
func (d *Device) doorbellRecord(addr uint64) uint32 {
	word := pci.Load(d.dma(addr&^3, 4))
	return be.Uint32(word[:])
}

// A buffer is a queue's memory, given as a list of pages.
type buffer struct {
	pages []uint64
	shift uint32
	skip  uint64
}

// newBuffer takes the pages that end a command, if they hold size bytes.
func newBuffer(in record, logPageSize, pageOffset uint32, size uint64) (buffer, bool) {
	const logOffsetsInPage, maxShift = 6, 40
	b := buffer{pages: addresses(in.from(cmdPages)), shift: pageShift + logPageSize}
	if b.shift > maxShift {
		return buffer{}, false
	}
	b.skip = uint64(pageOffset) << (b.shift - logOffsetsInPage)
	return b, size == 0 || b.skip+size <= uint64(len(b.pages))<<b.shift
}

func addresses(b []byte) (list []uint64) {
	for ; len(b) >= 8; b = b[8:] {
		list = append(list, be.Uint64(b))
	}
	return list
}

func (b buffer) address(offset uint64) uint64 {
	offset += b.skip
	return b.pages[offset>>b.shift]&^(entrySize-1) + offset&(1<<b.shift-1)
}

// entrySize is that of a CQE, an EQE and a block of a send queue. None of them
// crosses a page.
const entrySize = 64

// read appends n bytes of a buffer to dst. The range must be aligned to the
// smaller of n and entrySize.
func (d *Device) read(dst []byte, b buffer, offset, n uint64) []byte {
	for step := min(n, entrySize); n > 0; offset, n = offset+step, n-step {
		dst = append(dst, d.dma(b.address(offset), step)...)
	}
	return dst
}

// A ring is a queue that the device fills: a CQ or an EQ.
type ring struct {
	buffer
	logSize  uint32
	stride   uint64
	produced uint32
}

func newRing(in record, stride uint64) (ring, bool) {
	ctx := in.from(cmdContext)
	r := ring{logSize: ctx.get(queueLogSize), stride: stride}
	var ok bool
	r.buffer, ok = newBuffer(in, ctx.get(queueLogPageSize), ctx.get(queuePageOffset), stride<<r.logSize)
	return r, ok && r.logSize <= logMaxCQSize
}

func (r *ring) size() uint32 { return 1 << r.logSize }

// produce appends an entry, setting the owner bit that ends it. In a slot of
// 128 bytes the entry takes the second half.
func (d *Device) produce(r *ring, entry *[entrySize]byte) {
	entry[entrySize-1] |= byte(r.produced >> r.logSize & 1)
	end := uint64(r.produced%r.size()+1) * r.stride
	pci.Publish(d.dma(r.address(end-entrySize), entrySize), entry[:], entrySize-4)
	r.produced++
}

// pieces is a run of bytes scattered over guest or device memory.
type pieces [][]byte

func (p pieces) size() (n uint64) {
	for _, b := range p {
		n += uint64(len(b))
	}
	return n
}

// fill copies from another run, as far as both reach.
func (p pieces) fill(from ...[]byte) {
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
		d.bus.Violation("access of %d bytes to device memory at %#x, which takes aligned 4-byte words", size, offset-memicStart)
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
