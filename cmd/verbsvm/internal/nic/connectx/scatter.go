package connectx

// Scatter to CQE: a small message, or the answer to a small read or an atomic, travels in its
// completion. The device leaves the WQE's buffers alone, and software copies the data there.
const (
	// The low bits of cs_req and cs_res in a QP's context choose the largest size.
	scatterModeMask, scatterUpTo64 = 3, 2

	// Up to 32 bytes replace the start of the CQE. Up to 64 take the first half of a 128-byte slot.
	shortScatter, longScatter = 32, 64
	cqeHolds32, cqeHolds64    = 0x04, 0x08 // flags at cqeKind
)

// scatterRoom returns how many bytes a completion in a CQ may carry.
func (d *Device) scatterRoom(mode, cqn uint32) uint64 {
	c := d.cqs.Get(cqn)
	switch mode &= scatterModeMask; {
	case c == nil || mode == 0:
		return 0
	case mode == scatterUpTo64 && c.stride > entrySize:
		return longScatter
	}
	return shortScatter
}

// scatterToCQE stores data in the entry that a CQ gets next.
func (d *Device) scatterToCQE(c *cq, entry *cqe, data []byte) {
	switch {
	case len(data) == 0:
		return
	case len(data) <= shortScatter:
		entry[cqeKind] |= cqeHolds32
		copy(entry[:], data)
	default:
		entry[cqeKind] |= cqeHolds64
		copy(d.bus.Memory(c.pages.Address(c.nextSlot()), longScatter), data)
	}
	d.stats.ScatteredToCQE++
}
