package efa

import (
	"slices"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
)

const (
	descriptorSize = 64
	storeSize      = 8
	allWritten     = 1<<(descriptorSize/storeSize) - 1
)

// descriptorSlot is one place in a send ring, which lives on the device.
type descriptorSlot struct {
	bytes   [descriptorSize]byte
	written uint8 // a bit for each store since the slot was last fetched
}

func (d *Device) writeRing(offset uint64, size int, value uint64) {
	qp := d.qps.Get(uint32(offset / ringStride))
	at := int(offset%ringStride) - ringSkew
	if qp == nil || at < 0 || at >= len(qp.sendRing)*descriptorSize {
		d.bus.Violation("store at %#x is outside every send ring", offset)
		return
	}
	if size != storeSize || at%storeSize != 0 {
		d.bus.Violation("QP %d: store of %d bytes at %#x of the send ring, which takes aligned 64-bit stores",
			qp.number, size, at)
		return
	}
	slot, bit := &qp.sendRing[at/descriptorSize], uint8(1)<<(at%descriptorSize/storeSize)
	if slot.written&bit != 0 {
		d.bus.Violation("QP %d: %#x of the send ring is written twice before a doorbell", qp.number, at)
	}
	if slot.written == 0 {
		qp.unrung++
	}
	slot.written |= bit
	le.PutUint64(slot.bytes[at%descriptorSize:], value)
}

func (d *Device) sendDoorbell(qp *queuePair, produced uint16) {
	q := &qp.send
	count := int(produced - uint16(q.fetched))
	switch {
	case qp.state < stateReadyToSend:
		d.bus.Violation("QP %d: send doorbell in state %d", qp.number, qp.state)
		return
	case count != qp.unrung:
		d.bus.Violation("QP %d: the doorbell announces %d descriptors, but %d were written",
			qp.number, count, qp.unrung)
		return
	case d.config.MaxBatch != 0 && count > d.config.MaxBatch, count == q.slots:
		d.bus.Violation("QP %d: a batch of %d descriptors is too long for one doorbell", qp.number, count)
	}
	for qp.unrung = 0; count > 0; count-- {
		slot := &qp.sendRing[q.fetched%q.slots]
		r, fault := parseDescriptor(slot, 1-kit.Phase(q.fetched, q.slots))
		if fault == "" {
			fault = q.claim(r.id)
		}
		if fault == "" {
			r.qp, r.handle, r.retries = qp, d.ahs.Get(uint32(r.handleNumber)), qp.rnrRetry
			d.wire = append(d.wire, r)
		} else {
			d.bus.Violation("QP %d: send descriptor %d: %s: % x", qp.number, q.fetched, fault, slot.bytes)
		}
		slot.written = 0
		q.fetched++
	}
	d.scheduleWire()
}

// The two control bytes of a send descriptor.
const (
	controlOperation = 0x0f
	controlImm       = 1 << 4
	controlInline    = 1 << 5
	controlExtension = 1 << 6
	controlMeta      = 1 << 7

	controlPhase = 1 << 0
	controlWhole = 1<<2 | 1<<3 | 1<<4 // first, last, and a completion is wanted
)

const (
	metaSize       = 32
	sendBufferSize = 16
	localKeyMask   = 1<<24 - 1
)

func parseDescriptor(slot *descriptorSlot, phase uint8) (r *request, fault string) {
	b := slot.bytes[:]
	first, second := b[2], b[3]
	switch {
	case slot.written != allWritten:
		return nil, "it is not wholly written"
	case second&controlPhase != phase:
		return nil, "its phase is wrong"
	case first&(controlMeta|controlExtension) != controlMeta || second&^controlPhase != controlWhole:
		return nil, "its control bits are wrong"
	case le.Uint16(b[14:]) != 0 || le.Uint32(b[20:]) != 0 || le.Uint64(b[24:]) != 0:
		return nil, "reserved bytes are set"
	}
	r = &request{
		id: le.Uint16(b), operation: operation(first & controlOperation), destinationQP: le.Uint16(b[4:]),
		hasImm: first&controlImm != 0, imm: le.Uint32(b[8:]), handleNumber: le.Uint16(b[12:]), qkey: le.Uint32(b[16:]),
	}
	return r, r.parsePayload(b[metaSize:], int(le.Uint16(b[6:])), first&controlInline != 0)
}

// parsePayload reads the second half of a descriptor, in which count is bytes or buffers.
func (r *request) parsePayload(b []byte, count int, inline bool) (fault string) {
	switch {
	case r.operation > operationWrite:
		return "its operation is unknown"
	case r.operation == operationRead && r.hasImm:
		return "a read has immediate data"
	case inline && (r.operation != operationSend || count > maxInline):
		return "its data cannot be inline"
	case inline:
		r.inline = slices.Clone(b[:count])
		return ""
	case r.operation == operationSend && count > maxSendSGEs, r.operation != operationSend && count != maxRDMASGEs:
		return "its number of buffers is wrong"
	case r.operation != operationSend:
		r.remote, b = parseBuffer(b), b[sendBufferSize:]
	}
	for i := range count {
		local := parseBuffer(b[i*sendBufferSize:])
		if local.Key > localKeyMask {
			return "reserved bits of a key are set"
		}
		r.local = append(r.local, local)
	}
	if r.operation != operationSend && r.remote.Length != kit.TotalLength(r.local) {
		return "its local and remote lengths differ"
	}
	return ""
}

func parseBuffer(b []byte) kit.Segment {
	return kit.Segment{Length: uint64(le.Uint32(b)), Key: le.Uint32(b[4:]), Addr: le.Uint64(b[8:])}
}
