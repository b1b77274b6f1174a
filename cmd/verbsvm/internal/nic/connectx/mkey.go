package connectx

// How a memory key translates addresses.
const (
	modePhysical = 0
	modePages    = 1
	modeIndirect = 2
	modeDevice   = 5
)

const (
	// keyEndOfList ends a scatter list, so no key may have its index.
	keyEndOfList   = 0x100
	firstKeyIndex  = 0x10
	anyQP          = mask24
	maxIndirection = 4
	pageFlags      = 7 // the low bits of a page's address
)

// An mkey is a memory region or window. A key is its index, then an 8-bit tag.
type mkey struct {
	ctx   record
	table []byte // page addresses, or data segments
}

func (d *Device) createKey(in, out record) status {
	return d.mkeys.create(&mkey{in.from(cmdContext).clone(contextSize), in.from(cmdPages)}, out)
}

// An access is what a queue wants to do through a key.
type access struct {
	pd, qp uint32
	right  field // of the key's context
}

// lookup finds a key that is valid for a queue.
func (d *Device) lookup(key uint32, a access) *mkey {
	m := d.mkeys.live[key>>8]
	if m == nil || m.ctx.is(keyFree) || m.ctx.get(keyTag) != key&0xff || m.ctx.get(keyPD) != a.pd ||
		!m.serves(a.qp) || !m.ctx.is(a.right) {
		return nil
	}
	return m
}

// serves reports whether the key is bound to no QP, or to this one.
func (m *mkey) serves(qp uint32) bool { return m.ctx.get(keyQP) == anyQP || m.ctx.get(keyQP) == qp }

// A segment is a range of the addresses behind a key.
type segment struct {
	addr, length uint64
	key          uint32
}

// segmentSize is the unit of a WQE, and the size of a data segment.
const segmentSize = 16

func readSegment(b []byte) segment {
	s := segment{length: uint64(be.Uint32(b)), key: be.Uint32(b[4:]), addr: be.Uint64(b[8:])}
	if s.length == 0 {
		s.length = 1 << 31 // which is why providers leave out empty segments
	}
	return s
}

// translate appends the memory behind a segment, if its key allows the access.
func (d *Device) translate(to pieces, s segment, a access) (pieces, bool) {
	return d.descend(to, s, a, maxIndirection)
}

func (d *Device) descend(to pieces, s segment, a access, depth int) (pieces, bool) {
	if s.length == 0 {
		return to, true
	}
	m := d.lookup(s.key, a)
	if m == nil || depth == 0 {
		return nil, false
	}
	start, length := m.ctx.get64(keyStart), m.ctx.get64(keyLength)
	mode := m.ctx.get(keyModeHigh)<<2 | m.ctx.get(keyModeLow)
	offset := s.addr - start
	if mode == modeDevice { // addressed from zero, and start is an offset in the BAR
		offset = s.addr
	}
	if !m.ctx.is(keyWholeSpace) && (offset > length || s.length > length-offset) {
		return nil, false
	}
	switch mode {
	case modePhysical:
		b, ok := d.bus.DMA(s.addr, s.length)
		return append(to, b), ok
	case modeDevice:
		b, ok := d.memory.slice(start+offset, s.length)
		return append(to, b), ok
	case modePages:
		return d.walkPages(to, m, offset, s.length)
	case modeIndirect:
		return d.walkSegments(to, m, segment{addr: offset, length: s.length}, a, depth-1)
	}
	return nil, false
}

func (d *Device) walkPages(to pieces, m *mkey, offset, n uint64) (pieces, bool) {
	size := uint64(1) << m.ctx.get(keyLogPageSize)
	for offset += m.ctx.get64(keyStart) % size; n > 0; {
		if offset/size >= uint64(len(m.table)/8) {
			return nil, false
		}
		page, step := be.Uint64(m.table[offset/size*8:])&^pageFlags, min(n, size-offset%size)
		if page == 0 { // revoked by the owner of a dma-buf
			return nil, false
		}
		b, ok := d.bus.DMA(page+offset%size, step)
		if !ok {
			return nil, false
		}
		to, offset, n = append(to, b), offset+step, n-step
	}
	return to, true
}

// walkSegments follows a window to its region, which must allow the same
// access locally.
func (d *Device) walkSegments(to pieces, m *mkey, want segment, a access, depth int) (pieces, bool) {
	if a.right == keyRemoteRead || a.right == keyLocalRead {
		a.right = keyLocalRead
	} else {
		a.right = keyLocalWrite
	}
	for t := m.table; want.length > 0 && len(t) >= segmentSize; t = t[segmentSize:] {
		s := readSegment(t)
		if want.addr >= s.length {
			want.addr -= s.length
			continue
		}
		s.addr, s.length = s.addr+want.addr, min(want.length, s.length-want.addr)
		var ok bool
		if to, ok = d.descend(to, s, a, depth); !ok {
			return nil, false
		}
		want = segment{length: want.length - s.length}
	}
	return to, want.length == 0
}

// invalidate frees a key at the request of a peer.
func (d *Device) invalidate(key, pd, qp uint32) bool {
	m := d.lookup(key, access{pd, qp, keyInvalidatable})
	if m != nil {
		m.ctx.set(fields{keyFree: 1, keyQP: anyQP})
	}
	return m != nil
}
