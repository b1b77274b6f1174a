package efa

import (
	"slices"
	"time"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
)

const (
	// wireDelay keeps a request from finishing inside its own doorbell, and lets others join it.
	wireDelay = 100 * time.Microsecond
	// rnrDelay separates the attempts of a request that has a limited number of them.
	rnrDelay = 20 * time.Millisecond
	// udHeader is the room that a UD receive leaves for a routing header. EFA puts none there.
	udHeader = 40
)

type operation uint8

const (
	operationSend operation = iota
	operationRead
	operationWrite
)

// request is a send descriptor that the device has accepted.
type request struct {
	qp            *queuePair
	id            uint16
	operation     operation
	handleNumber  uint16
	handle        *addressHandle
	destinationQP uint16
	qkey          uint32
	hasImm        bool
	imm           uint32
	inline        []byte
	local         []kit.Segment
	remote        kit.Segment

	retries    uint8
	backingOff bool
}

func (r *request) length() uint64 { return uint64(len(r.inline)) + kit.TotalLength(r.local) }

// scheduleWire sees to it that waiting requests get another attempt.
func (d *Device) scheduleWire() {
	if len(d.wire) > 0 && !d.wireScheduled {
		d.wireScheduled = true
		d.bus.After(wireDelay, d.runWire)
	}
}

func (d *Device) runWire() {
	requests := d.wire
	d.wire, d.wireScheduled = nil, false
	d.reorder(requests)
	for _, r := range requests {
		if r.backingOff {
			d.wire = append(d.wire, r)
			continue
		}
		result := d.attempt(r)
		if result == statusReceiverNotReady && r.retries > 0 {
			d.retry(r)
			continue
		}
		d.count(r, result)
		d.complete(r.qp, &r.qp.send, completion{id: r.id, status: result, operation: r.operation})
	}
}

// reorder shuffles the SRD requests among themselves. Two or more never keep their order.
func (d *Device) reorder(requests []*request) {
	var places []int
	for i, r := range requests {
		if r.qp.transport == transportSRD {
			places = append(places, i)
		}
	}
	// Swapping each with a strictly earlier one yields a single cycle, so every request moves.
	for i, place := range slices.Backward(places) {
		if i > 0 {
			other := places[d.random.IntN(i)]
			requests[place], requests[other] = requests[other], requests[place]
		}
	}
}

// retry keeps a request that found no receive. One that retries forever waits for any doorbell.
func (d *Device) retry(r *request) {
	d.wire = append(d.wire, r)
	if r.retries == retryForever {
		return
	}
	r.retries--
	r.backingOff = true
	d.bus.After(rnrDelay, func() {
		r.backingOff = false
		d.scheduleWire()
	})
}

// attempt carries out a request. A local error halts the send queue; a remote one does not.
func (d *Device) attempt(r *request) status {
	if r.qp.state >= stateSendError || r.handle != nil && r.handle.users == 0 {
		return statusFlushed
	}
	local, result := d.checkLocally(r)
	if result != statusOK {
		r.qp.state = stateSendError
		return result
	}
	result = d.respond(r, local)
	if r.qp.transport == transportUD {
		if result != statusOK {
			d.counters.packets.RxDrops++
		}
		return statusOK
	}
	return result
}

func (d *Device) checkLocally(r *request) (kit.Pieces, status) {
	limit, needed, supported := uint64(mtu), kit.LocalRead, true
	switch srd := r.qp.transport == transportSRD; r.operation {
	case operationRead:
		limit, needed, supported = maxRDMASize, kit.LocalWrite, srd && d.config.Read
	case operationWrite:
		limit, supported = maxRDMASize, srd && d.config.Write
	}
	switch {
	case !supported:
		return nil, statusUnsupported
	case r.handle == nil || r.handle.pd != r.qp.pd:
		return nil, statusBadHandle
	case r.length() > limit:
		return nil, statusBadLength
	}
	local, ok := d.resolve(r.qp.pd, needed, r.local...)
	if !ok {
		return nil, statusBadLocalKey
	}
	return append(local, r.inline), statusOK
}

// respond plays the far end.
func (d *Device) respond(r *request, local kit.Pieces) status {
	if r.handle.destination != ownAddress {
		return statusUnreachable
	}
	peer := d.findQP(r.destinationQP)
	if peer == nil || peer.transport != r.qp.transport || peer.qkey != r.qkey ||
		peer.state < stateReadyToReceive || peer.state == stateError {
		return statusBadDestinationQP
	}
	arrival := completion{operation: r.operation, handle: noHandle, sourceQP: r.qp.number, hasImm: r.hasImm, imm: r.imm}
	if number, ok := peer.pd.handles[ownAddress]; ok {
		arrival.handle = uint16(number)
	}
	if r.operation == operationSend {
		return d.deliver(peer, arrival, local.Bytes())
	}
	return d.serveRDMA(r, peer, arrival, local)
}

func (d *Device) deliver(peer *queuePair, arrival completion, message []byte) status {
	if len(peer.receives) == 0 {
		return statusReceiverNotReady
	}
	if peer.transport == transportUD {
		message = append(make([]byte, udHeader), message...)
	}
	buffers := peer.receives[0].buffers
	memory, ok := d.resolve(peer.pd, kit.LocalWrite, buffers...)
	switch {
	case !ok:
		arrival.status = statusBadLocalKey
		d.consumeReceive(peer, arrival)
		d.enter(peer, stateError)
		return statusBadRemoteStatus
	case uint64(len(message)) > kit.TotalLength(buffers):
		arrival.status = statusBadLength
		d.consumeReceive(peer, arrival)
		return statusReceiveTooShort
	}
	memory.Fill(message)
	arrival.length = len(message)
	d.consumeReceive(peer, arrival)
	return statusOK
}

func (d *Device) consumeReceive(qp *queuePair, arrival completion) {
	arrival.id, qp.receives = qp.receives[0].id, qp.receives[1:]
	d.counters.messages.Recvs++
	d.counters.messages.RecvBytes += uint64(arrival.length)
	d.complete(qp, &qp.recv, arrival)
}

func (d *Device) serveRDMA(r *request, peer *queuePair, arrival completion, local kit.Pieces) status {
	if arrival.handle == noHandle {
		return statusUnknownPeer
	}
	needed, target := kit.RemoteWrite, r.remote
	if r.operation == operationRead {
		needed = kit.RemoteRead
	}
	target.Key ^= remoteKeyFlip
	remote, ok := d.resolve(peer.pd, needed, target)
	switch {
	case !ok && target.Length != 0:
		return statusBadRemoteAddress
	case r.operation == operationRead:
		local.Fill(remote.Bytes())
	case r.hasImm && len(peer.receives) == 0:
		return statusReceiverNotReady
	default:
		remote.Fill(local.Bytes())
		if r.hasImm {
			arrival.length = int(target.Length)
			d.consumeReceive(peer, arrival)
		}
	}
	return statusOK
}

func (d *Device) count(r *request, result status) {
	c, n := &d.counters, r.length()
	rdma := map[operation]*rdmaCounters{operationRead: &c.reads, operationWrite: &c.writes}[r.operation]
	if result != statusOK {
		if rdma != nil {
			rdma.Errors++
		}
		return
	}
	if rdma != nil {
		rdma.Requests, rdma.Bytes, rdma.ServedBytes = rdma.Requests+1, rdma.Bytes+n, rdma.ServedBytes+n
	} else {
		c.messages.Sends, c.messages.SendBytes = c.messages.Sends+1, c.messages.SendBytes+n
	}
	packets := max(1, (n+mtu-1)/mtu)
	c.packets.Tx, c.packets.TxBytes = c.packets.Tx+packets, c.packets.TxBytes+n
	c.packets.Rx, c.packets.RxBytes = c.packets.Rx+packets, c.packets.RxBytes+n
}
