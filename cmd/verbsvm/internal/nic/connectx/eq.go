package connectx

// An event is the type of an entry in an event queue.
type event byte

const (
	eventCompletion     event = 0x00
	eventEstablished    event = 0x02
	eventCQError        event = 0x04
	eventQPFatal        event = 0x05
	eventCommand        event = 0x0a
	eventInvalidRequest event = 0x10
	eventAccessError    event = 0x11
	eventLastWQE        event = 0x13
	eventSRQLimit       event = 0x14
	eventDCTDrained     event = 0x1c
)

// eventData is the part of an entry that depends on its type.
type eventData [28]byte

// Offsets in an entry, and in its data.
const (
	eqeType, eqeData                 = 1, 32
	eventQueueType, eventQueueNumber = 20, 24
	eventCQSyndrome                  = 11
)

type eq struct {
	ring
	vector int
	events uint64
	armed  bool
}

func (d *Device) createEQ(in, out record) status {
	r, ok := newRing(in, entrySize)
	e := &eq{ring: r, vector: int(in.from(cmdContext).get(eqVector)), events: in.get64(eqEvents)}
	if !ok || e.vector >= vectors {
		return statusBadParam
	}
	return d.eqs.create(e, out)
}

func (d *Device) subscriber(kind event) *eq {
	for e := range d.eqs.All() {
		if e.events>>kind&1 != 0 {
			return e
		}
	}
	return nil
}

// raise appends an event to a queue, if there is one.
func (d *Device) raise(e *eq, kind event, data eventData) {
	if e == nil {
		return
	}
	entry := [entrySize]byte{eqeType: byte(kind)}
	copy(entry[eqeData:], data[:])
	d.produce(&e.ring, &entry)
	if e.armed {
		e.armed = false
		d.bus.Interrupt(e.vector)
	}
}

// about returns the data of an event about a numbered queue.
func about(number uint32) (data eventData) {
	be.PutUint32(data[eventQueueNumber:], number)
	return data
}

// announce raises an asynchronous event about a QP.
func (d *Device) announce(kind event, q *qp) {
	const typeRQ, typeSQ = 1, 2
	data := about(q.Number)
	data[eventQueueType] = map[service]byte{serviceRawRQ: typeRQ, serviceRawSQ: typeSQ}[q.service]
	d.trace("event %#x for %v", kind, q)
	d.raise(d.subscriber(kind), kind, data)
}

// armEQ takes a doorbell of the queue's number and its consumer index.
func (d *Device) armEQ(doorbell uint32) {
	e := d.eqs.Get(doorbell >> 24)
	if e == nil {
		return
	}
	if e.armed = (e.produced-doorbell)&mask24 == 0; !e.armed {
		d.bus.Interrupt(e.vector)
	}
}
