package connectx

import (
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
)

// A UMR WQE rewrites a key. The kernel registers and revokes regions with it,
// and providers bind and invalidate windows. It holds a control part, a key's
// context, and then a translation table or a pointer to one.
const umrControlSize = 48

var (
	umrInline      = field{0x00, 1}
	umrMustBeValid = field{0x01, 1}
	umrMustBeFree  = field{0x02, 1}
	umrHasOffset   = field{0x03, 1}
	umrCheckQP     = field{0x04, 1}
	umrTableSize   = field{0x20, 16} // in segments, like the offset
	umrOffsetLow   = field{0x30, 16}
	umrMask        = field{0x40, 64}
	umrOffsetHigh  = field{0x80, 32}
)

// umrFields lists the fields that each bit of the mask replaces.
var umrFields = map[int][]field{
	0: {keyLength, keyWholeSpace}, 1: {keyLogPageSize}, 6: {keyStart}, 7: {keyPD}, 8: {keyInvalidatable},
	13: {keyTag}, 14: {keyQP}, 17: {keyLocalRead}, 18: {keyLocalWrite}, 19: {keyRemoteRead},
	20: {keyRemoteWrite}, 21: {keyAtomic}, 29: {keyFree},
}

// Bits of the mask that only the kernel's QPs may use: page size and PD.
const umrPrivileged = 1<<1 | 1<<7

func (d *Device) rewriteKey(q *qp, w *wqe) engine.Status {
	control, next := w.umr[:umrControlSize], w.umr[umrControlSize:]
	m := d.mkeys.Get(w.request.Immediate >> 8)
	if m == nil || !m.mayRewrite(q, control) {
		return engine.BindError
	}
	table := w.table
	if !control.is(umrInline) {
		source, ok := q.Gather(w.request.Local, kit.LocalRead)
		if !ok {
			return engine.LocalProtectionError
		}
		table = source.Bytes()
	}
	if !m.storeTable(control, table) {
		return engine.BindError
	}
	for position, all := range umrFields {
		if control.get64(umrMask)>>position&1 != 0 {
			m.ctx.take(next, all...)
		}
	}
	return engine.Success
}

func (m *mkey) mayRewrite(q *qp, control record) bool {
	if !q.kernel && (m.ctx.get(keyPD) != q.PD || control.get64(umrMask)&umrPrivileged != 0) {
		return false
	}
	forbidden := umrMustBeFree
	if m.ctx.is(keyFree) {
		forbidden = umrMustBeValid
	}
	return m.ctx.is(keyUMR) && !control.is(forbidden) && (!control.is(umrCheckQP) || m.serves(q.Number))
}

func (m *mkey) storeTable(control record, table []byte) bool {
	size := control.get64(umrTableSize) * segmentSize
	if size == 0 {
		return true
	}
	var offset uint64
	if control.is(umrHasOffset) {
		offset = (control.get64(umrOffsetHigh)<<16 | control.get64(umrOffsetLow)) * segmentSize
	}
	room := kit.RoundUp(m.ctx.get64(keyTableSize)*segmentSize, entrySize)
	if offset+size > min(room, maxCommandSize) {
		return false
	}
	if end := int(offset + size); end > len(m.table) {
		m.table = record(m.table).clone(max(end, 2*len(m.table)))
	}
	copy(m.table[offset:offset+size], table)
	return true
}
