package connectx

import "slices"

// The states of an SQ or RQ, and what they amount to for a QP.
var rawStates = map[uint32]state{0: stateReset, 1: stateRTS, 3: stateError}

// A tir is a destination of flow steering. The model delivers only to those
// that name one RQ; the kernel's netdev has the other kind.
type tir struct {
	rq       uint32
	indirect bool
}

func (d *Device) createTIR(in, out record) status {
	ctx := in.from(cmdWideContext)
	if ctx.is(tirIndirect) {
		d.netdevDomain = ctx.get(transportDomain)
	}
	return d.tirs.create(tir{ctx.get(tirRQ), ctx.is(tirIndirect)}, out)
}

func (d *Device) createTIS(in, out record) status {
	return d.tises.create(in.from(cmdWideContext).get(transportDomain), out)
}

// newRawQueue describes an SQ or RQ as half a QP.
func newRawQueue(s service, in record) *qp {
	raw := in.from(cmdWideContext).clone(wideContextSize)
	q := &qp{service: s, created: raw, ctx: make(record, qpContextSize)}
	q.ctx.set(fields{
		qpUserIndex: raw.get64(rawUserIndex), qpSendCQ: raw.get64(rawCQ), qpReceiveCQ: raw.get64(rawCQ),
		qpPD: raw.get64(wqPD), qpUAR: raw.get64(wqUAR), qpRecord: raw.get64(wqRecord),
		qpLogPageSize: raw.get64(wqLogPageSize), qpPageOffset: raw.get64(wqPageOffset),
		qpLogSQSize: raw.get64(wqLogSize), qpLogRQSize: raw.get64(wqLogSize), qpLogMaxLength: logMaxLSO + 1,
	})
	return q
}

func (d *Device) createSQ(in, out record) status {
	q := newRawQueue(serviceRawSQ, in)
	q.ctx.put(qpRQType, rqNone)
	domain, ok := d.tises.live[q.created.get(rawTIS)]
	q.kernel = !ok || domain == d.netdevDomain
	return d.addQP(q, in, out)
}

func (d *Device) createRQ(in, out record) status {
	const logSegmentSize = 4
	q := newRawQueue(serviceRawRQ, in)
	q.ctx.set(fields{qpNoSQ: 1, qpLogRQStride: max(q.created.get64(wqLogStride), logSegmentSize) - logSegmentSize})
	if len(in.from(cmdPages)) == 0 {
		q.ctx.put(qpRQType, rqNone)
	}
	return d.addQP(q, in, out)
}

func (d *Device) modifyRawQueue(q *qp, in, _ record) status {
	switch next, ok := rawStates[in.from(cmdWideContext).get(rawState)]; {
	case !ok || next == stateRTS && q.state == stateError:
		return statusBadState
	case next == stateError:
		d.fail(q)
	case next == stateReset:
		q.reset()
	default:
		q.state = next
	}
	return statusOK
}

func queryRawQueue(q *qp, _, out record) status {
	for code, s := range rawStates {
		if s == q.state {
			q.created.put(rawState, code)
		}
	}
	copy(out.from(cmdWideContext), q.created)
	return statusOK
}

// Flags of an Ethernet segment.
const (
	offloadIPChecksum = 0x40
	offloadL4Checksum = 0x80
)

// sendFrames transmits a raw WQE. The frames come back in through steering, as
// if a loopback plug sat in the port.
func (d *Device) sendFrames(q *qp, w *wqe, payload pieces) syndrome {
	headers := w.ethernet[ethernetInline:][:be.Uint16(w.ethernet[ethernetInlineSize:])]
	frames := [][]byte{slices.Concat(headers, slices.Concat(payload...))}
	if d.options.InlineL2 && len(headers) < ethernetHeaderSize+vlanSize {
		d.bus.Violation("%v, WQE %d: %d bytes of inline header, but the device needs 18", q, q.sent, len(headers))
		return errOperation
	}
	if w.operation() == opLSO {
		var err error
		if frames, err = segmentTCP(frames[0], len(headers), int(be.Uint16(w.ethernet[ethernetMSS:]))); err != nil {
			d.trace("%v, WQE %d: %v", q, q.sent, err)
			return errOperation
		}
	}
	for _, frame := range frames {
		if len(frame) < ethernetHeaderSize {
			return errLength
		}
		p := parsePacket(frame)
		p.fillChecksums(w.ethernet[ethernetFlags]&offloadIPChecksum != 0, w.ethernet[ethernetFlags]&offloadL4Checksum != 0)
		if len(frame)+fcsSize > int(d.portMTU) || !d.steer(p) {
			d.stats.Dropped++
		}
	}
	return success
}

// What a receive completion says of a frame.
const (
	checksumIPGood = 1 << 1
	checksumL4Good = 1 << 2

	headersStrippedVLAN = 1
	headersIPv6         = 1 << 2
	headersIPv4         = 2 << 2
	headersTCP          = 1 << 4
	headersUDP          = 2 << 4
)

func (d *Device) receiveFrame(t tir, p packet, tag uint32) bool {
	q := d.qps.live[t.rq]
	if t.indirect || q == nil || q.service != serviceRawRQ || !q.receiving() {
		return false
	}
	r, ok := d.takeReceive(q, nil)
	if !ok {
		d.traffic.outOfBuffer++
		return false
	}
	be.PutUint32(r.entry[cqeQP:], tag)
	ipGood, l4Good := p.verifyChecksums()
	r.entry[cqeChecksums] = byte(checksumIPGood*bit(ipGood) | checksumL4Good*bit(l4Good))
	r.entry[cqeHeaders] = byte(headersIPv4*bit(p.version == 4) | headersIPv6*bit(p.version == 6) |
		headersTCP*bit(p.carries(protocolTCP)) | headersUDP*bit(p.carries(protocolUDP)))
	data := pieces{p.frame}
	if p.tagged && !q.created.is(rawKeepVLAN) {
		r.entry[cqeHeaders] |= headersStrippedVLAN
		be.PutUint16(r.entry[cqeVLAN:], p.vlan)
		data = pieces{p.frame[:etherTypeOffset], p.frame[etherTypeOffset+vlanSize:]}
	}
	d.deliver(q, r, data, false)
	return true
}
