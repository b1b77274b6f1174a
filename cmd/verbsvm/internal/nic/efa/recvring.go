package efa

import "github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"

const (
	recvDescriptorSize = 16
	recvFirst          = 1 << 30
	recvLast           = 1 << 31
)

// receive is a posted receive request.
type receive struct {
	id      uint16
	buffers []kit.Segment
}

func (d *Device) recvDoorbell(qp *queuePair, produced uint16) {
	q := &qp.recv
	count := int(produced - uint16(q.fetched))
	if qp.state == stateReset && count > 0 || count > q.slots { // libefa rings even when it has posted nothing.
		d.bus.Violation("QP %d: receive doorbell for %d descriptors in state %d", qp.number, count, qp.state)
		return
	}
	for end := q.fetched + count; q.fetched < end; {
		r, fault := d.fetchReceive(qp, end)
		if fault == "" {
			fault = q.claim(r.id)
		}
		if fault == "" && qp.heldDescriptors()+len(r.buffers) > q.slots {
			fault = "it overwrote a descriptor that is still posted"
		}
		if fault != "" {
			d.bus.Violation("QP %d: the receive that ends at descriptor %d: %s", qp.number, q.fetched-1, fault)
			continue
		}
		qp.receives = append(qp.receives, r)
	}
	if qp.state == stateError {
		d.flushReceives(qp)
	}
	d.scheduleWire()
}

func (qp *queuePair) heldDescriptors() (n int) {
	for _, r := range qp.receives {
		n += len(r.buffers)
	}
	return n
}

// fetchReceive reads the descriptors of one request, which must lie before end.
func (d *Device) fetchReceive(qp *queuePair, end int) (r receive, fault string) {
	for q := &qp.recv; q.fetched < end; {
		b := d.bus.Memory(qp.recvBase+uint64(q.fetched%q.slots*recvDescriptorSize), recvDescriptorSize)
		q.fetched++
		control := le.Uint32(b[12:])
		switch first := len(r.buffers) == 0; {
		case first != (control&recvFirst != 0):
			return r, "the mark of its first descriptor is misplaced"
		case control&^(recvFirst|recvLast|localKeyMask) != 0:
			return r, "reserved bits are set"
		case len(r.buffers) == maxRecvSGEs:
			return r, "it has too many buffers"
		case first:
			r.id = le.Uint16(b[8:])
		}
		buffer := kit.Segment{Addr: le.Uint64(b), Length: uint64(le.Uint16(b[10:])), Key: control & localKeyMask}
		r.buffers = append(r.buffers, buffer)
		if control&recvLast != 0 {
			return r, ""
		}
	}
	return r, "it has no last descriptor"
}

func (d *Device) flushReceives(qp *queuePair) {
	for _, r := range qp.receives {
		d.complete(qp, &qp.recv, completion{id: r.id, status: statusFlushed})
	}
	qp.receives = nil
}
