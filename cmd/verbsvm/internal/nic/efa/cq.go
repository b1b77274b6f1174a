package efa

import "github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"

const (
	eventSize = 16
	eqArm     = 1 << 31

	cqInterrupts    = 1 << 5
	cqEntryWordMask = 0x1f
	cqWantsSource   = 1 << 5
	shortEntry      = 16
	longEntry       = 32

	cqDoorbellArm      = 1 << 31
	cqDoorbellSequence = 29 // two bits
	cqDoorbellReserved = 0x1fff0000
)

type eventQueue struct {
	base              uint64
	vector            int
	produced          int
	armed, unreported bool
}

func (d *Device) createEQ(c command) answer {
	args := arguments[struct {
		Depth              uint16
		Vector, EntryWords uint8
		Base               uint64
	}](c)
	if args.Depth != eqDepth || args.EntryWords*4 != eventSize {
		return d.refuse("malformed event queue %+v", args)
	}
	return allocate(d.eqs, &eventQueue{base: args.Base, vector: int(args.Vector)})
}

func (d *Device) eqDoorbell(value uint32) {
	eq := d.eqs.Get(uint32(uint16(value)))
	if eq == nil {
		d.bus.Violation("doorbell %#x for an event queue that does not exist", value)
		return
	}
	eq.armed = value&eqArm != 0
	d.interrupt(eq)
}

func (d *Device) interrupt(eq *eventQueue) {
	if eq.armed && eq.unreported {
		eq.armed, eq.unreported = false, false
		d.bus.Interrupt(eq.vector)
	}
}

// completionQueue is several rings of equal depth, the sub-CQs, laid end to end.
type completionQueue struct {
	number, uar      uint32
	base             uint64
	depth, entrySize int
	wantsSource      bool
	produced         []int // by sub-CQ

	// The rest serves interrupts. A CQ without them has no doorbell, so that an overrun goes
	// unnoticed and overwrites entries.
	eq      *eventQueue
	unread  int
	read    uint16
	events  uint32
	isArmed bool
}

func (d *Device) createCQ(c command) answer {
	args := arguments[struct {
		Caps, EntryCaps uint8
		Depth, EQ, _    uint16
		Base            uint64
		_               uint32
		SubCQs, UAR     uint16
	}](c)
	cq := &completionQueue{
		base: args.Base, uar: uint32(args.UAR), depth: int(args.Depth), produced: make([]int, args.SubCQs),
		entrySize: int(args.EntryCaps&cqEntryWordMask) * 4, wantsSource: args.EntryCaps&cqWantsSource != 0,
	}
	var hasDoorbell uint32
	if args.Caps&cqInterrupts != 0 {
		cq.eq, hasDoorbell = d.eqs.Get(uint32(args.EQ)), 1
	}
	switch {
	case !kit.PowerOfTwo(cq.depth):
		return d.refuse("CQ depth %d is not a power of two", cq.depth)
	case cq.entrySize != longEntry && (cq.entrySize != shortEntry || cq.wantsSource),
		int(args.SubCQs) != d.config.SubCQs, !d.uars.Has(cq.uar), hasDoorbell != 0 && cq.eq == nil:
		return d.refuse("malformed CQ %+v", args)
	}
	var ok bool
	if cq.number, ok = d.cqs.Add(cq); !ok {
		return answer{status: adminNoResources}
	}
	doorbell := doorbellOffset(cq.uar, cqDoorbellBase+cq.number*cqDoorbellStride)
	return succeed(struct {
		Number, Depth         uint16
		Doorbell, HasDoorbell uint32
	}{uint16(cq.number), args.Depth, doorbell, hasDoorbell})
}

func doorbellOffset(uar, offset uint32) uint32 { return doorbellBase + uar*pageSize + offset }

func (d *Device) destroyCQ(c command) answer { return release(d, d.cqs, c, "CQ") }

// cqDoorbell takes the consumer's counter, which runs over all sub-CQs, and perhaps arms the CQ.
func (d *Device) cqDoorbell(cq *completionQueue, value uint32) {
	advance := int(uint16(value) - cq.read)
	if value&cqDoorbellReserved != 0 || advance > cq.unread {
		d.bus.Violation("CQ %d: doorbell %#x, with %d entries consumed and %d unread",
			cq.number, value, cq.read, cq.unread)
		return
	}
	cq.read, cq.unread = uint16(value), cq.unread-advance
	// A request to arm that was made before the last event was seen is answered by that event.
	if value&cqDoorbellArm != 0 && value>>cqDoorbellSequence&3 == cq.events&3 {
		cq.isArmed = true
		d.notify(cq)
	}
}

func (d *Device) notify(cq *completionQueue) {
	if !cq.isArmed || cq.unread == 0 {
		return
	}
	cq.isArmed = false
	cq.events++
	eq := cq.eq
	event := [eventSize]byte{kit.Phase(eq.produced, eqDepth)}
	le.PutUint16(event[8:], uint16(cq.number))
	d.publish(eq.base+uint64(eq.produced%eqDepth*eventSize), event[:])
	eq.produced++
	eq.unreported = true
	d.interrupt(eq)
}

type status uint8

const (
	statusOK               status = 0
	statusFlushed          status = 1
	statusUnsupported      status = 3
	statusBadHandle        status = 4
	statusBadLocalKey      status = 5
	statusBadLength        status = 6
	statusBadRemoteAddress status = 7
	statusBadDestinationQP status = 9
	statusReceiverNotReady status = 10
	statusReceiveTooShort  status = 11
	statusBadRemoteStatus  status = 12
	statusUnknownPeer      status = 14
	statusUnreachable      status = 15
)

type queueKind uint8

const (
	sendQueue queueKind = 1
	recvQueue queueKind = 2
)

// completion is a CQ entry before it is encoded. The fields from length on describe a receive.
type completion struct {
	id        uint16
	status    status
	operation operation

	length   int
	handle   uint16
	sourceQP uint16
	hasImm   bool
	imm      uint32
}

// complete reports a request of queue q, whose id thereby becomes free.
func (d *Device) complete(qp *queuePair, q *workQueue, c completion) {
	delete(q.ids, c.id)
	cq := q.cq
	count := cq.produced[q.subCQ]
	cq.produced[q.subCQ]++

	// Bytes that have no meaning for this completion are left looking like anything but zero.
	entry := make([]byte, longEntry)
	for i := range entry {
		entry[i] = 0xa5
	}
	le.PutUint16(entry, c.id)
	entry[2] = byte(c.status)
	entry[3] = kit.Phase(count, cq.depth) | byte(q.kind)<<1
	if c.operation == operationWrite { // Reads are reported as sends.
		entry[3] |= byte(c.operation) << 4
	}
	le.PutUint16(entry[4:], qp.number)
	if q.kind == recvQueue {
		encodeReceive(entry, c, cq.wantsSource)
	}
	slot := q.subCQ*cq.depth + count%cq.depth
	d.publish(cq.base+uint64(slot*cq.entrySize), entry[:cq.entrySize])
	if cq.eq == nil {
		return
	}
	if cq.unread++; cq.unread > cq.depth*len(cq.produced) {
		d.bus.Violation("CQ %d overran: %d entries are unread", cq.number, cq.unread)
	}
	d.notify(cq)
}

func encodeReceive(entry []byte, c completion, wantsSource bool) {
	le.PutUint16(entry[6:], uint16(c.length))
	le.PutUint16(entry[8:], c.handle)
	le.PutUint16(entry[10:], c.sourceQP)
	if c.hasImm {
		entry[3] |= 1 << 3
		le.PutUint32(entry[12:], c.imm)
	}
	switch {
	case c.operation == operationWrite:
		le.PutUint16(entry[16:], uint16(c.length>>16))
	case wantsSource && c.handle == noHandle:
		copy(entry[16:], ownAddress[:])
	}
}
