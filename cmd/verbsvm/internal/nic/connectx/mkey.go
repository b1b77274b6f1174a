package connectx

import "github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"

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
	m := &mkey{in.from(cmdContext).clone(contextSize), in.from(cmdPages)}
	if d.options.RelaxedOnly && m.mode() == modePages && !m.ctx.is(keyRelaxedWrite) {
		return statusBadParam
	}
	return d.mkeys.create(m, out)
}

func (m *mkey) mode() uint32 { return m.ctx.get(keyModeHigh)<<2 | m.ctx.get(keyModeLow) }

// An access is what a queue wants to do through a key.
type access struct {
	pd, qp uint32
	right  field // of the key's context
}

// lookup finds a key that is valid for a queue.
func (d *Device) lookup(key uint32, a access) *mkey {
	m := d.mkeys.Get(key >> 8)
	if m == nil || m.ctx.is(keyFree) || m.ctx.get(keyTag) != key&0xff || m.ctx.get(keyPD) != a.pd ||
		!m.serves(a.qp) || !m.ctx.is(a.right) {
		return nil
	}
	return m
}

// serves reports whether the key is bound to no QP, or to this one.
func (m *mkey) serves(qp uint32) bool { return m.ctx.get(keyQP) == anyQP || m.ctx.get(keyQP) == qp }

// segmentSize is the unit of a WQE, and the size of a data segment.
const segmentSize = 16

func readSegment(b []byte) kit.Segment {
	s := kit.Segment{Length: uint64(be.Uint32(b)), Key: be.Uint32(b[4:]), Addr: be.Uint64(b[8:])}
	if s.Length == 0 {
		s.Length = 1 << 31 // which is why providers leave out empty segments
	}
	return s
}

// keyRights holds the field of a key's context that grants each right.
var keyRights = map[kit.Rights]field{
	kit.LocalRead: keyLocalRead, kit.LocalWrite: keyLocalWrite,
	kit.RemoteRead: keyRemoteRead, kit.RemoteWrite: keyRemoteWrite, kit.RemoteAtomic: keyAtomic,
}

// Translate implements [engine.Queues].
func (q *qp) Translate(s kit.Segment, pd uint32, needed kit.Rights) (kit.Pieces, bool) {
	return q.device.descend(nil, s, access{pd, q.Number, keyRights[needed]}, maxIndirection)
}

// descend appends the memory behind a segment, if its key allows the access.
func (d *Device) descend(to kit.Pieces, s kit.Segment, a access, depth int) (kit.Pieces, bool) {
	m := d.lookup(s.Key, a)
	if m == nil || depth == 0 {
		return nil, false
	}
	if a.right == keyRemoteWrite && m.ctx.is(keyRelaxedWrite) {
		d.stats.RelaxedWrites++
	}
	start, length := m.ctx.get64(keyStart), m.ctx.get64(keyLength)
	mode := m.mode()
	offset := s.Addr - start
	if mode == modeDevice { // addressed from zero, and start is an offset in the BAR
		offset = s.Addr
	}
	if !m.ctx.is(keyWholeSpace) && (offset > length || s.Length > length-offset) {
		return nil, false
	}
	switch mode {
	case modePhysical:
		b, ok := d.bus.DMA(s.Addr, s.Length)
		return append(to, b), ok
	case modeDevice:
		b, ok := d.memory.slice(start+offset, s.Length)
		return append(to, b), ok
	case modePages:
		return d.walkPages(to, m, offset, s.Length)
	case modeIndirect:
		return d.walkSegments(to, m, kit.Segment{Addr: offset, Length: s.Length}, a, depth-1)
	}
	return nil, false
}

func (d *Device) walkPages(to kit.Pieces, m *mkey, offset, n uint64) (kit.Pieces, bool) {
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
func (d *Device) walkSegments(to kit.Pieces, m *mkey, want kit.Segment, a access, depth int) (kit.Pieces, bool) {
	if a.right == keyRemoteRead || a.right == keyLocalRead {
		a.right = keyLocalRead
	} else {
		a.right = keyLocalWrite
	}
	for t := m.table; want.Length > 0 && len(t) >= segmentSize; t = t[segmentSize:] {
		s := readSegment(t)
		if want.Addr >= s.Length {
			want.Addr -= s.Length
			continue
		}
		s.Addr, s.Length = s.Addr+want.Addr, min(want.Length, s.Length-want.Addr)
		var ok bool
		if to, ok = d.descend(to, s, a, depth); !ok {
			return nil, false
		}
		want = kit.Segment{Length: want.Length - s.Length}
	}
	return to, want.Length == 0
}

// Invalidate implements [engine.Queues].
func (q *qp) Invalidate(key, pd uint32) bool {
	m := q.device.lookup(key, access{pd, q.Number, keyInvalidatable})
	if m != nil {
		m.ctx.set(fields{keyFree: 1, keyQP: anyQP})
	}
	return m != nil
}
