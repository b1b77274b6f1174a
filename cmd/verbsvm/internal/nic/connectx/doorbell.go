package connectx

import (
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
)

// Offsets in a UAR page.
const (
	uarArmCQ     = 0x20
	uarArmEQ     = 0x40
	uarUpdateEQ  = 0x48
	uarRegisters = 0x800

	registerSize = 1 << logRegisterSize
	halfSize     = registerSize / 2
	doorbellSize = 8
)

// writeUAR takes a store to a doorbell page, as a big-endian value.
func (d *Device) writeUAR(address uint64, size int, value uint64) {
	uar, offset := uint32(address/pageSize), address%pageSize
	switch {
	case offset == uarArmEQ:
		d.armEQ(uint32(value >> 32))
	case offset == uarUpdateEQ:
	case size != doorbellSize || offset%doorbellSize != 0:
		d.bus.Violation("store of %d bytes at %#x of UAR %d: a doorbell is one aligned 8-byte store", size, offset, uar)
	case offset == uarArmCQ:
		d.armCQ(uar, uint32(value>>32), uint32(value))
	case offset < uarRegisters:
		d.bus.Violation("store at %#x of UAR %d, where there is no register", offset, uar)
	case offset%halfSize == 0:
		d.ringSQ(uar, d.register(address), address/halfSize%2, value)
	default:
		d.copyFlame(d.register(address), address/halfSize%2, offset%halfSize, value)
	}
}

func (d *Device) strayDoorbell(kind string, number uint32, existed bool) {
	if existed {
		d.stats.StaleDoorbells++
	} else {
		d.bus.Violation("doorbell for %s %#x, which does not exist", kind, number)
	}
}

// sendRecord returns the count of blocks that software says it has posted.
func (d *Device) sendRecord(q *qp) uint16 {
	return uint16(d.doorbellRecord(q.ctx.get64(qpRecord) + 4))
}

// ringSQ takes a send doorbell: the first 8 bytes of the last WQE posted.
func (d *Device) ringSQ(uar uint32, r *register, half, doorbell uint64) {
	h := header(doorbell)
	again := d.beginFlame(r, half)
	q := d.qps.Get(h.qp())
	if q == nil || q.State == engine.Reset && q.wasReset {
		d.strayDoorbell("QP", h.qp(), d.qps.Existed(h.qp()))
		return
	}
	if !d.doorbellIsSound(q, uar, h) {
		return
	}
	if !q.kernel {
		d.stats.Doorbells++
	}
	r.halves[half] = flame{
		q: q, epoch: q.Epoch(), wqe: d.fetch(q, h.index()), copied: doorbellSize, again: again == q,
	}
	q.rung = h.index() + h.blocks()
	q.RunSends()
}

func (d *Device) doorbellIsSound(q *qp, uar uint32, h header) bool {
	if q.sqBlocks == 0 {
		d.bus.Violation("%v has no send queue to ring", q)
		return false
	}
	end := h.index() + h.blocks()
	recorded, inRing := d.sendRecord(q), readHeader(d.block(q, h.index()))
	switch {
	case uar != q.ctx.get(qpUAR):
		d.bus.Violation("%v rung through UAR %d instead of %d", q, uar, q.ctx.get(qpUAR))
	case q.State < engine.RTS:
		d.bus.Violation("%v rung in state %v", q, q.State)
	case h != inRing:
		d.bus.Violation("%v: doorbell %#016x differs from the WQE in the ring, %#016x", q, h, inRing)
	case h.segments() == 0:
		d.bus.Violation("%v: doorbell for a WQE of no segments", q)
	case int16(h.index()-q.rung) < 0:
		d.bus.Violation("%v: doorbell for WQE %d, but blocks up to %d were rung already", q, h.index(), q.rung)
	case int16(recorded-end) < 0 || recorded != end && !d.bus.Posted():
		d.bus.Violation("%v: doorbell for blocks up to %d, but the doorbell record holds %d", q, end, recorded)
	case uint32(end-q.retired) > q.sqBlocks:
		d.bus.Violation("%v: send queue overrun: %d blocks without a completion in a ring of %d",
			q, end-q.retired, q.sqBlocks)
	default:
		return true
	}
	return false
}

// A register is a BlueFlame register. Software uses its halves in turn.
type register struct {
	halves [2]flame
	last   uint64 // the half that was rung last
}

// A flame is a doorbell, which more stores may turn into a copy of its WQE.
// The model executes the WQE in the ring, and checks the copy against that.
type flame struct {
	q      *qp // nil if the doorbell was ignored
	epoch  int
	wqe    []byte
	copied uint64
	again  bool // the QP's previous copy went to the same half
}

func (d *Device) register(address uint64) *register {
	address &^= registerSize - 1
	if d.registers[address] == nil {
		d.registers[address] = &register{}
	}
	return d.registers[address]
}

// forget drops a QP's copies, one of which its dying process may have cut short.
func (r *register) forget(q *qp) {
	for i := range r.halves {
		if r.halves[i].q == q {
			r.halves[i] = flame{}
		}
	}
}

func (f *flame) size() uint64 { return kit.RoundUp(uint64(len(f.wqe)), entrySize) }

// beginFlame clears a half for a new doorbell. If the register's previous use
// was a copy to the same half, it returns that copy's QP.
func (d *Device) beginFlame(r *register, half uint64) (again *qp) {
	f := r.halves[half]
	if f.copied > doorbellSize {
		if f.copied < f.size() {
			d.bus.Violation("%v: BlueFlame copy torn after %d of %d bytes", f.q, f.copied, f.size())
		}
		if r.last == half && f.epoch == f.q.Epoch() {
			again = f.q
		}
	}
	r.halves[half], r.last = flame{}, half
	return again
}

func (d *Device) copyFlame(r *register, half, offset, value uint64) {
	f := &r.halves[half]
	if f.q == nil {
		return
	}
	switch {
	case d.options.NoBlueFlame:
		d.bus.Violation("%v: BlueFlame copy to a device without write combining", f.q)
	case f.again:
		d.bus.Violation("%v: two BlueFlame copies in a row to the same half of a register", f.q)
	case f.size() > halfSize:
		d.bus.Violation("%v: BlueFlame copy of a WQE of %d bytes, but the register takes %d",
			f.q, len(f.wqe), halfSize)
	case offset != f.copied || offset >= f.size():
		d.bus.Violation("%v: BlueFlame store at byte %d, after %d of %d bytes", f.q, offset, f.copied, f.size())
	case offset < uint64(len(f.wqe)) && value != be.Uint64(f.wqe[offset:]) && !d.probe(f, offset, value):
		d.bus.Violation("%v: BlueFlame copy has %#016x at byte %d, but the ring has %#016x",
			f.q, value, offset, be.Uint64(f.wqe[offset:]))
	default:
		if f.copied += doorbellSize; f.copied == f.size() && !f.q.kernel {
			d.stats.BlueFlames++
		}
		return
	}
	*f = flame{}
}

// probe plays along with the kernel's test for write combining, which posts
// NOPs whose BlueFlame copy alone asks for a completion.
func (d *Device) probe(f *flame, offset, value uint64) bool {
	h := readHeader(f.wqe)
	isProbe := f.q.kernel && h.operation() == opNop
	if !isProbe || offset != doorbellSize || value != be.Uint64(f.wqe[offset:])|flagSignaled<<32 {
		return false
	}
	d.completeSend(f.q, h, engine.Result{Time: d.bus.Now()})
	return true
}
