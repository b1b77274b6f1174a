package connectx

import (
	"fmt"
	"maps"
	"slices"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
)

// stateCodes holds the number that a QP's context has for each state.
var stateCodes = map[engine.State]uint32{
	engine.Reset: 0, engine.Init: 1, engine.RTR: 2, engine.RTS: 3, engine.SendError: 4, engine.Error: 6,
}

// A service is the transport of a QP.
type service uint32

const (
	serviceRC  service = 0x0
	serviceUC  service = 0x1
	serviceUD  service = 0x2
	serviceXRC service = 0x3
	serviceDCI service = 0x5
	serviceDCT service = 0x6
	serviceSMI service = 0x7
	serviceGSI service = 0x8
	serviceUMR service = 0xc

	// The halves of a raw packet QP are no QPs to the hardware.
	serviceRawSQ service = 0x100
	serviceRawRQ service = 0x101
)

var serviceNames = map[service]string{
	serviceRC: "RC QP", serviceUC: "UC QP", serviceUD: "UD QP", serviceXRC: "XRC QP", serviceDCI: "DC initiator",
	serviceDCT: "DC target", serviceUMR: "UMR QP", serviceRawSQ: "raw SQ", serviceRawRQ: "raw RQ",
}

func (s service) reliable() bool { return s == serviceRC || s == serviceXRC || s == serviceDCI }

// transport returns the rules that the engine applies to a service.
func (s service) transport() engine.Transport {
	switch s {
	case serviceUC:
		return engine.UC
	case serviceUD:
		return engine.UD
	case serviceDCI:
		return engine.DCInitiator
	case serviceDCT:
		return engine.DCTarget
	}
	return engine.RC // Any error fails such a queue as a whole.
}

// Kinds of receive queue.
const rqOwn, rqShared, rqNone = 0, 1, 3

// A qp is a QP, a DC target, or one half of a raw packet QP. It implements [engine.Queues].
type qp struct {
	*engine.QP
	device  *Device
	pages   kit.PageList
	service service
	ctx     record // in a QP's layout, whatever the service
	created record // the context that a raw queue or DC target came with
	kernel  bool
	gsi     bool // It is QP 1 on the wire.

	sqBlocks  uint32 // zero if it has no send queue
	sqOffset  uint64 // the send ring follows the receive ring
	rqEntries uint32
	rqStride  uint64

	progress
	wasReset bool
}

// progress is what a reset clears.
type progress struct {
	// Blocks of the send ring are rung, then sent, then retired by a CQE.
	rung, sent, retired uint16
	received            uint16
	afterUMR            bool // the WQE before sent is a UMR, and the same doorbell rang both
}

func (q *qp) String() string { return fmt.Sprintf("%s %#x", serviceNames[q.service], q.Number) }

// addQP numbers a queue whose context is complete.
func (d *Device) addQP(q *qp, in, out record) status {
	if !q.ctx.is(qpNoSQ) {
		q.sqBlocks = 1 << q.ctx.get(qpLogSQSize)
	}
	if q.ctx.get(qpRQType) == rqOwn {
		q.rqEntries, q.rqStride = 1<<q.ctx.get(qpLogRQSize), segmentSize<<q.ctx.get(qpLogRQStride)
	}
	q.sqOffset = kit.RoundUp(uint64(q.rqEntries)*q.rqStride, entrySize)
	size := q.sqOffset + uint64(q.sqBlocks)*entrySize
	var ok bool
	q.pages, ok = newPageList(in, q.ctx.get(qpLogPageSize), q.ctx.get(qpPageOffset), size)
	if _, known := serviceNames[q.service]; !ok || !known || q.rqStride > maxReceiveWQE || q.ctx.is(qpSignature) {
		return statusBadParam
	}
	q.device, q.QP = d, d.engine.NewQP(q.service.transport(), q)
	q.OwnsReceives = q.rqEntries > 0
	q.loadContext()
	result := d.qps.create(q, out)
	q.Number = out.get(cmdNumber)
	return result
}

// loadContext tells the engine what the context says.
func (q *qp) loadContext() {
	c := q.ctx
	q.Attributes = engine.Attributes{
		PD: c.get(qpPD), QKey: c.get(qpQKey), RemoteQP: c.get(qpRemote),
		SendPSN: c.get(qpSendPSN), ReceivePSN: c.get(qpReceivePSN),
		MTU: 128 << c.get(qpMTU), MaxMessage: 1 << c.get(qpLogMaxLength),
		Retries: c.get(qpRetries), Timeout: c.get(pathTimeout),
		RNRRetries: c.get(qpRNRRetries), RNRTimer: c.get(qpRNRTimer),
	}
	for right, f := range qpRights {
		if c.is(f) {
			q.Allowed |= right
		}
	}
}

var qpRights = map[kit.Rights]field{
	kit.RemoteRead: qpAllowRead, kit.RemoteWrite: qpAllowWrite, kit.RemoteAtomic: qpAllowAtomic,
}

// storeContext puts in the context what the engine has changed.
func (q *qp) storeContext() {
	q.ctx.put(qpState, stateCodes[q.State])
	q.ctx.put(qpSendPSN, q.SendPSN)
	q.ctx.put(qpReceivePSN, q.ReceivePSN)
}

func (d *Device) createQP(in, out record) status {
	ctx := in.from(cmdQPContext).clone(qpContextSize)
	q := &qp{ctx: ctx, service: service(ctx.get(qpService))}
	q.gsi = q.service == serviceGSI
	if q.gsi || q.service == serviceSMI {
		q.service = serviceUD
	}
	return d.addQP(q, in, out)
}

func (d *Device) destroyQP(q *qp, _, _ record) status {
	q.reset()
	for _, r := range d.registers {
		r.forget(q)
	}
	for group := range d.multicast {
		d.leave(q, group)
	}
	return d.qps.remove(q.Number)
}

func queryQP(q *qp, _, out record) status {
	q.storeContext()
	copy(out.from(cmdQPContext), q.ctx)
	return statusOK
}

// optionalFields lists what each bit of a transition's mask replaces.
var optionalFields = map[int]field{
	1: qpAllowRead, 2: qpAllowAtomic, 3: qpAllowWrite, 4: pathPKeyIndex, 5: qpQKey, 6: qpRNRTimer, 16: pathPort,
}

func receiverFields() []field {
	return []field{
		qpRemote, qpMTU, qpLogMaxLength, qpReceivePSN, qpRNRTimer, qpLogReadsIn,
		pathGlobal, pathLIDBits, pathLID, pathGIDIndex, pathRate, pathHopLimit, pathClass, pathFlowLabel,
		pathGIDHigh, pathGIDLow, pathUDPPort, pathPriority, pathLevel, pathMAC,
	}
}

func senderFields() []field {
	return []field{qpSendPSN, qpRetries, qpRNRRetries, qpLogReadsOut, pathTimeout}
}

// transition returns the command that moves a QP between two states.
func transition(from, to engine.State, required ...field) func(*qp, record, record) status {
	return func(q *qp, in, _ record) status {
		if q.State != from {
			return statusBadState
		}
		next := in.from(cmdQPContext)
		q.storeContext()
		q.ctx.take(next, required...)
		for position, f := range optionalFields {
			if in.get(qpOptional)>>position&1 != 0 {
				q.ctx.take(next, f)
			}
		}
		q.loadContext()
		q.State = to
		return statusOK
	}
}

func (d *Device) resetToInit(q *qp, in, out record) status {
	// The kernel's UMR QP gets its PD only now.
	required := append(slices.Collect(maps.Values(optionalFields)), qpPD, qpReservedKey)
	result := transition(engine.Reset, engine.Init, required...)(q, in, out)
	if result == statusOK {
		q.kernel = q.ctx.is(qpReservedKey)
		if q.gsi {
			d.gsi[q.port()] = q
		}
		d.checkRestart(q)
	}
	return result
}

// checkRestart catches a provider that resets a QP but not its counters.
func (d *Device) checkRestart(q *qp) {
	if q.sqBlocks == 0 {
		return
	}
	if n := d.sendRecord(q); n != 0 {
		d.bus.Violation("%v leaves RESET with %d in its send doorbell record", q, n)
	}
}

func toReset(q *qp, _, _ record) status {
	q.reset()
	return statusOK
}

func (q *qp) reset() {
	q.wasReset = q.wasReset || q.State != engine.Reset
	q.progress = progress{}
	q.Reset()
}

func toError(q *qp, _, _ record) status {
	q.Fail()
	return statusOK
}

// Raise implements [engine.Queues].
func (q *qp) Raise(e engine.Event) {
	if e != engine.EventFailed || q.ctx.get(qpRQType) == rqShared {
		q.device.announce(qpEvents[e], q)
	}
}

var qpEvents = map[engine.Event]event{
	engine.EventEstablished:    eventEstablished,
	engine.EventFatal:          eventQPFatal,
	engine.EventInvalidRequest: eventInvalidRequest,
	engine.EventAccessError:    eventAccessError,
	engine.EventFailed:         eventLastWQE,
}

// noUserIndex is the user index by which a context asks for CQE version 0.
const noUserIndex = mask24

// newCQE starts a completion of a QP, which used the SRQ s if that is not nil.
func (d *Device) newCQE(q *qp, s *srq, kind completion, counter uint16) *cqe {
	index := q.ctx.get(qpUserIndex)
	if s != nil && s.xrc {
		index = s.userIndex
	}
	if d.options.CQEVersion0 || index == noUserIndex {
		index = 0
		if s != nil {
			index = s.number
		}
	}
	e := new(cqe)
	e.setKind(kind)
	be.PutUint32(e[cqeIndex:], index)
	be.PutUint32(e[cqeQP:], q.Number)
	be.PutUint16(e[cqeCounter:], counter)
	return e
}
