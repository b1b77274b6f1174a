package connectx

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// A state is that of a QP.
type state uint32

const (
	stateReset     state = 0
	stateInit      state = 1
	stateRTR       state = 2
	stateRTS       state = 3
	stateSendError state = 4
	stateError     state = 6
)

func (s state) String() string {
	return map[state]string{
		stateReset: "RESET", stateInit: "INIT", stateRTR: "RTR", stateRTS: "RTS", stateSendError: "SQE", stateError: "ERR",
	}[s]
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

// Kinds of receive queue.
const rqOwn, rqShared, rqNone = 0, 1, 3

// A qp is a QP, a DC target, or one half of a raw packet QP.
type qp struct {
	buffer
	number  uint32
	service service
	state   state
	ctx     record // in a QP's layout, whatever the service
	created record // the context that a raw queue or DC target came with
	kernel  bool

	sqBlocks  uint32 // zero if it has no send queue
	sqOffset  uint64 // the send ring follows the receive ring
	rqEntries uint32
	rqStride  uint64

	progress
	wasReset bool
	epoch    int // a timer of an earlier epoch does nothing
}

// progress is what a reset clears.
type progress struct {
	// Blocks of the send ring are rung, then sent, then retired by a CQE.
	rung, sent, retired uint16
	received            uint16
	timeouts, rnrNaks   uint32 // of the WQE at sent
	sending, waiting    bool
	established         bool
}

func (q *qp) String() string { return fmt.Sprintf("%s %#x", serviceNames[q.service], q.number) }

func (q *qp) pd() uint32 { return q.ctx.get(qpPD) }

func (q *qp) receiving() bool {
	return q.state == stateRTR || q.state == stateRTS || q.state == stateSendError
}

// addQP numbers a queue whose context is complete.
func (d *Device) addQP(q *qp, in, out record) status {
	if !q.ctx.is(qpNoSQ) {
		q.sqBlocks = 1 << q.ctx.get(qpLogSQSize)
	}
	if q.ctx.get(qpRQType) == rqOwn {
		q.rqEntries, q.rqStride = 1<<q.ctx.get(qpLogRQSize), segmentSize<<q.ctx.get(qpLogRQStride)
	}
	q.sqOffset = roundUp(uint64(q.rqEntries)*q.rqStride, entrySize)
	var ok bool
	q.buffer, ok = newBuffer(in, q.ctx.get(qpLogPageSize), q.ctx.get(qpPageOffset), q.sqOffset+uint64(q.sqBlocks)*entrySize)
	if _, known := serviceNames[q.service]; !ok || !known || q.rqStride > maxReceiveWQE || q.ctx.is(qpSignature) {
		return statusBadParam
	}
	result := d.qps.create(q, out)
	q.number = out.get(cmdNumber)
	return result
}

func (d *Device) createQP(in, out record) status {
	ctx := in.from(cmdQPContext).clone(qpContextSize)
	q := &qp{ctx: ctx, service: service(ctx.get(qpService))}
	if q.service == serviceGSI {
		d.gsi = q
	}
	if q.service == serviceGSI || q.service == serviceSMI {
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
	return d.qps.remove(q.number)
}

func queryQP(q *qp, _, out record) status {
	q.ctx.put(qpState, uint32(q.state))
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
func transition(from, to state, required ...field) func(*qp, record, record) status {
	return func(q *qp, in, _ record) status {
		if q.state != from {
			return statusBadState
		}
		next := in.from(cmdQPContext)
		q.ctx.take(next, required...)
		for position, f := range optionalFields {
			if in.get(qpOptional)>>position&1 != 0 {
				q.ctx.take(next, f)
			}
		}
		q.state = to
		return statusOK
	}
}

func (d *Device) resetToInit(q *qp, in, out record) status {
	// The kernel's UMR QP gets its PD only now.
	required := append(slices.Collect(maps.Values(optionalFields)), qpPD, qpReservedKey)
	result := transition(stateReset, stateInit, required...)(q, in, out)
	if result == statusOK {
		q.kernel = q.ctx.is(qpReservedKey)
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
	q.wasReset = q.wasReset || q.state != stateReset
	q.state, q.progress = stateReset, progress{}
	q.epoch++
}

func (d *Device) toError(q *qp, _, _ record) status {
	d.fail(q)
	return statusOK
}

// abort fails a QP for a cause that no completion can report.
func (d *Device) abort(q *qp, cause event) {
	if q.state != stateError && q.service != serviceDCT {
		d.announce(cause, q)
		d.fail(q)
	}
}

// fail moves a QP to the error state and flushes it. A DC target outlives the
// errors of its connections.
func (d *Device) fail(q *qp) {
	if q.state == stateError || q.service == serviceDCT {
		return
	}
	q.state, q.waiting = stateError, false
	q.epoch++
	d.runSQ(q)
	if q.ctx.get(qpRQType) == rqShared {
		d.announce(eventLastWQE, q)
	}
	if q.rqEntries > 0 {
		d.flushReceives(q, minFlushPoll)
	}
}

// Posting a receive rings no doorbell, so a failed QP is polled.
const minFlushPoll, maxFlushPoll = time.Millisecond, 32 * time.Millisecond

func (d *Device) flushReceives(q *qp, poll time.Duration) {
	for {
		r, ok := d.takeReceive(q, nil)
		if !ok {
			break
		}
		r.entry.setError(completionReceiveError, errFlushed)
		d.complete(q, r.cq, r.entry, false)
	}
	d.later(q, poll, func() { d.flushReceives(q, min(2*poll, maxFlushPoll)) })
}

// later runs f after a delay, unless the QP fails, is reset or is destroyed.
func (d *Device) later(q *qp, delay time.Duration, f func()) {
	epoch := q.epoch
	d.bus.After(delay, func() {
		if q.epoch == epoch {
			f()
		}
	})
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
		if index = 0; s != nil {
			index = s.number
		}
	}
	e := new(cqe)
	e.setKind(kind)
	be.PutUint32(e[cqeIndex:], index)
	be.PutUint32(e[cqeQP:], q.number)
	be.PutUint16(e[cqeCounter:], counter)
	return e
}
