package connectx

// A message is a send WQE on its way to a QP of the same port. There are no
// packets: its bytes are copied from one piece of guest memory to another.
type message struct {
	*wqe
	from, to *qp
	srq      *srq
	route    route
	local    pieces
}

// transmit sends a WQE and returns its outcome, which means nothing if it has
// left the QP waiting.
func (d *Device) transmit(q *qp, w *wqe, local pieces) syndrome {
	if q.service == serviceRawSQ {
		return d.sendFrames(q, w, local)
	}
	if q.service == serviceUD {
		d.sendDatagram(q, w, local)
		return success
	}
	m := message{wqe: w, from: q, route: d.routeOf(q, w), local: local}
	m.to = d.target(m.route)
	result := errNoAnswer
	if m.isAnswered() {
		result = d.respond(m)
	}
	if result == success || q.service == serviceUC {
		d.advance(m, result == success)
		return success
	}
	switch {
	case q.state != stateRTS: // it has failed as its own responder
	case result == errNoAnswer:
		d.awaitAnswer(q)
	case result == errNotReady:
		d.retryNotReady(q, m.to.ctx.get(qpRNRTimer))
	}
	return result
}

// isAnswered reports whether the responder takes the message for one of its
// connection. If not, the requester hears nothing.
func (m message) isAnswered() bool {
	from, to := m.from, m.to
	switch {
	case to == nil || from.timeouts > from.ctx.get(qpRetries):
		return false
	case from.service == serviceDCI:
		return to.service == serviceDCT && m.address.get64(avDCKey) == to.ctx.get64(qpDCKey)
	case from.service == serviceUC: // which follows any jump of the PSN
		return to.service == serviceUC
	}
	return to.service == from.service && to.ctx.get(qpRemote) == from.number &&
		to.ctx.get(qpReceivePSN) == from.ctx.get(qpSendPSN)
}

func (q *qp) mtu() uint64 { return 128 << q.ctx.get(qpMTU) }

// advance counts the packets of a message that has left for good.
func (d *Device) advance(m message, delivered bool) {
	packets := uint32(max(roundUp(m.length, m.from.mtu())/m.from.mtu(), 1))
	psn := m.from.ctx.get(qpSendPSN) + packets
	m.from.ctx.put(qpSendPSN, psn)
	d.traffic.sent.add(packets, m.length)
	if !delivered {
		d.stats.Dropped++
		return
	}
	m.to.ctx.put(qpReceivePSN, psn)
	d.traffic.received.add(packets, m.length)
}

// respond plays the responder and returns the requester's outcome.
func (d *Device) respond(m message) syndrome {
	to := m.to
	if to.state == stateRTR && !to.established && to.service != serviceDCT {
		to.established = true
		d.announce(eventEstablished, to)
	}
	m.srq = d.sharedQueue(to)
	if to.service == serviceXRC {
		if m.srq = d.srqs.live[m.wqe.srq]; m.srq == nil || !m.srq.xrc || m.srq.domain != to.ctx.get(qpXRCD) {
			return d.refuse(m, errRemoteRequest)
		}
	}
	if to.service != serviceDCT && to.mtu() != m.from.mtu() && m.length > min(to.mtu(), m.from.mtu()) {
		return d.refuse(m, errRemoteRequest)
	}
	if m.operation().remote() {
		return d.accessMemory(m)
	}
	return d.receiveMessage(m)
}

// refuse fails a reliable responder. An unreliable one just drops the message.
func (d *Device) refuse(m message, cause syndrome) syndrome {
	if m.to.service.reliable() {
		kind := eventInvalidRequest
		if cause == errRemoteAccess {
			kind = eventAccessError
		}
		d.abort(m.to, kind)
	}
	return cause
}

// pd returns the protection domain in which the responder looks keys up.
func (m message) pd() uint32 {
	if m.srq != nil && m.srq.xrc {
		return m.srq.pd
	}
	return m.to.pd()
}

// claim takes the receive WQE that a message consumes.
func (d *Device) claim(m message) (receive, bool) {
	r, ok := d.takeReceive(m.to, m.srq)
	if !ok {
		d.traffic.outOfBuffer++
		return r, false
	}
	if kind, special := receiveKinds[m.operation()]; special {
		r.entry.setKind(kind)
		be.PutUint32(r.entry[cqeImmediate:], m.immediate)
	}
	d.describe(r.entry, m.from, m.route)
	return r, true
}

var receiveKinds = map[operation]completion{
	opWriteImmediate: completionWriteImmediate, opSendImmediate: completionImmediate, opSendInvalidate: completionInvalidate,
}

func (d *Device) receiveMessage(m message) syndrome {
	r, ok := d.claim(m)
	if !ok {
		return errNotReady
	}
	if m.operation() == opSendInvalidate && !d.invalidate(m.immediate, m.pd(), m.to.number) {
		d.reject(m.to, r, errBind)
		return errRemoteOp
	}
	return map[syndrome]syndrome{
		errLength: errRemoteRequest, errProtection: errRemoteOp,
	}[d.deliver(m.to, r, m.local, m.flags&flagSolicited != 0)]
}

// accessMemory answers a write, a read or an atomic.
func (d *Device) accessMemory(m message) syndrome {
	op := m.operation()
	allowed, right, counter := qpAllowWrite, keyRemoteWrite, &d.traffic.writes
	if op == opRead {
		allowed, right, counter = qpAllowRead, keyRemoteRead, &d.traffic.reads
	} else if op.atomic() {
		allowed, right, counter = qpAllowAtomic, keyAtomic, &d.traffic.atomics
	}
	if !m.to.ctx.is(allowed) || op.atomic() && m.remote.addr%atomicSize != 0 {
		return d.refuse(m, errRemoteRequest)
	}
	target, ok := d.translate(nil, m.remote, access{m.pd(), m.to.number, right})
	switch {
	case !ok:
		return d.refuse(m, errRemoteAccess)
	case op == opWriteImmediate:
		r, ok := d.claim(m)
		if !ok {
			return errNotReady
		}
		target.fill(m.local...)
		be.PutUint32(r.entry[cqeLength:], uint32(m.length))
		d.complete(m.to, r.cq, r.entry, m.flags&flagSolicited != 0)
	case op == opWrite:
		target.fill(m.local...)
	case op == opRead:
		m.local.fill(target...)
	default:
		m.exchange(target)
	}
	*counter++
	return success
}

// exchange performs an atomic in the host's byte order. It is atomic among this
// device's operations only, which is what the device announces.
func (m message) exchange(target pieces) {
	old := make([]byte, atomicSize)
	pieces{old}.fill(target...)
	if m.operation() == opFetchAdd {
		target.fill(le.AppendUint64(nil, le.Uint64(old)+m.swap))
	} else if le.Uint64(old) == m.compare {
		target.fill(le.AppendUint64(nil, m.swap))
	}
	m.local.fill(old)
}
