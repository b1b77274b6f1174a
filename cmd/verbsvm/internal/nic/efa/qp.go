package efa

import (
	"slices"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
)

type transport uint8

const (
	transportUD  transport = 1
	transportSRD transport = 2
)

type qpState uint32

const (
	stateReset qpState = iota
	stateInit
	stateReadyToReceive
	stateReadyToSend
	stateSendDrained
	stateSendError
	stateError
)

// Bits of the modify command's mask.
const (
	modifyState    = 1 << 0
	modifyQKey     = 1 << 2
	modifyPSN      = 1 << 3
	modifyRNRRetry = 1 << 5
)

const (
	retryForever = 7
	// oddNumberBit is set in every other QP number: only the low bits of one are an index.
	// The first number is 0, as on the real adapter.
	oddNumberBit = 0x1000
)

// workQueue is what the send and the receive side of a QP have in common.
type workQueue struct {
	kind    queueKind
	cq      *completionQueue
	subCQ   int
	depth   int // requests
	slots   int // descriptors
	fetched int
	ids     map[uint16]bool // posted and not yet completed
}

type queuePair struct {
	number    uint16
	uar       uint32
	pd        *protectionDomain
	transport transport
	state     qpState
	qkey, psn uint32
	rnrRetry  uint8

	send     workQueue
	sendRing []descriptorSlot
	unrung   int // descriptors begun since the last doorbell

	recv     workQueue
	recvBase uint64
	receives []receive
}

type createQPArguments struct {
	PD                                         uint16
	Transport                                  transport
	Flags                                      uint8
	_, RecvBase                                uint64
	SendCQ, RecvCQ, _, _                       uint32
	SendBytes, SendDepth, RecvBytes, RecvDepth uint32
	UAR                                        uint16
}

func (d *Device) createQP(c command) answer {
	args := arguments[createQPArguments](c)
	qp := &queuePair{
		uar: uint32(args.UAR), pd: d.pds.Get(uint32(args.PD)), transport: args.Transport, rnrRetry: retryForever,
		send: d.newWorkQueue(sendQueue, args.SendCQ, args.SendDepth, args.SendBytes/descriptorSize),
		recv: d.newWorkQueue(recvQueue, args.RecvCQ, args.RecvDepth, args.RecvBytes/recvDescriptorSize),
	}
	switch {
	case qp.pd == nil, qp.send.cq == nil, qp.recv.cq == nil, !d.uars.Has(qp.uar), args.Flags != 0,
		qp.transport != transportUD && qp.transport != transportSRD:
		return d.refuse("malformed QP %+v", args)
	case !kit.PowerOfTwo(int(args.SendBytes)), args.SendBytes > maxSendRing,
		qp.send.slots < minSendDepth, qp.send.depth != qp.send.slots:
		return d.refuse("a send ring of %d bytes for %d requests", args.SendBytes, args.SendDepth)
	case args.RecvBytes != 0 && !kit.PowerOfTwo(int(args.RecvBytes)),
		qp.recv.slots > maxRecvDepth, qp.recv.depth > qp.recv.slots:
		return d.refuse("a receive ring of %d bytes for %d requests", args.RecvBytes, args.RecvDepth)
	}
	index, ok := d.qps.Add(qp)
	if !ok {
		return answer{status: adminNoResources}
	}
	d.created++
	qp.number = uint16(index | index%2*oddNumberBit)
	qp.sendRing = make([]descriptorSlot, qp.send.slots)
	qp.recvBase = args.RecvBase
	doorbell := doorbellOffset(qp.uar, index*queueDoorbellStride)
	return succeed(struct {
		Handle                               uint32
		Number, _, SendSubCQ, RecvSubCQ      uint16
		SendDoorbell, RecvDoorbell, SendRing uint32
	}{
		Handle: index, Number: qp.number, SendSubCQ: uint16(qp.send.subCQ), RecvSubCQ: uint16(qp.recv.subCQ),
		SendDoorbell: doorbell, RecvDoorbell: doorbell + recvDoorbell, SendRing: index*ringStride + ringSkew,
	})
}

func (d *Device) newWorkQueue(kind queueKind, cq, depth, slots uint32) workQueue {
	return workQueue{
		kind: kind, cq: d.cqs.Get(uint32(uint16(cq))), subCQ: (d.created + int(kind)) % d.config.SubCQs,
		depth: int(depth), slots: int(slots), ids: map[uint16]bool{},
	}
}

func (d *Device) modifyQP(c command) answer {
	args := arguments[struct {
		Mask, Handle uint32
		State, _     qpState
		QKey, PSN    uint32
		_, RNRRetry  uint8
	}](c)
	qp := d.qps.Get(uint32(uint16(args.Handle)))
	if qp == nil {
		return d.refuse("there is no QP %d to modify", args.Handle)
	}
	if args.Mask&modifyRNRRetry != 0 {
		if !d.config.Read || qp.transport != transportSRD || args.RNRRetry > retryForever {
			return d.refuse("QP %d cannot take an RNR retry count of %d", qp.number, args.RNRRetry)
		}
		qp.rnrRetry = args.RNRRetry
	}
	if args.Mask&modifyQKey != 0 {
		qp.qkey = args.QKey
	}
	if args.Mask&modifyPSN != 0 {
		qp.psn = args.PSN
	}
	if args.Mask&modifyState != 0 {
		d.enter(qp, args.State)
	}
	return answer{}
}

// enter moves qp to a state. The driver has checked that the transition is legal.
func (d *Device) enter(qp *queuePair, state qpState) {
	qp.state = state
	switch state {
	case stateReset:
		d.wire = slices.DeleteFunc(d.wire, func(r *request) bool { return r.qp == qp })
		clear(qp.sendRing)
		clear(qp.send.ids)
		clear(qp.recv.ids)
		qp.send.fetched, qp.recv.fetched, qp.unrung, qp.receives = 0, 0, 0, nil
	case stateError:
		d.flushReceives(qp)
	}
	d.scheduleWire()
}

func (d *Device) queryQP(c command) answer {
	qp := d.qps.Get(c.number())
	if qp == nil {
		return d.refuse("there is no QP %d to query", c.number())
	}
	return succeed(struct {
		State       qpState
		QKey, PSN   uint32
		_, RNRRetry uint8
	}{State: qp.state, QKey: qp.qkey, PSN: qp.psn, RNRRetry: qp.rnrRetry})
}

// destroyQP flushes what is outstanding, so the CQ outlives the QP with entries of it.
func (d *Device) destroyQP(c command) answer {
	if qp := d.qps.Get(c.number()); qp != nil {
		for _, r := range d.wire {
			if r.qp == qp {
				d.complete(qp, &qp.send, completion{id: r.id, status: statusFlushed, operation: r.operation})
			}
		}
		d.flushReceives(qp)
		d.enter(qp, stateReset)
	}
	return release(d, d.qps, c, "QP")
}

// findQP returns the QP with the given number, or nil.
func (d *Device) findQP(number uint16) *queuePair {
	if qp := d.qps.Get(uint32(number % maxQPs)); qp != nil && qp.number == number {
		return qp
	}
	return nil
}

// claim records that a request with the given id is outstanding, or says why it cannot be.
func (q *workQueue) claim(id uint16) (fault string) {
	switch {
	case q.ids[id]:
		return "its request id is still outstanding"
	case len(q.ids) == q.depth:
		return "the queue is already full"
	}
	q.ids[id] = true
	return ""
}
