package connectx

import (
	"slices"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
)

// The states of an SQ or RQ, and what they amount to for a QP.
var rawStates = map[uint32]engine.State{0: engine.Reset, 1: engine.RTS, 3: engine.Error}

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
	tis := q.created.get(rawTIS)
	q.kernel = !d.tises.Has(tis) || d.tises.Get(tis) == d.netdevDomain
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
	case !ok || next == engine.RTS && q.State == engine.Error:
		return statusBadState
	case next == engine.Error:
		q.Fail()
	case next == engine.Reset:
		q.reset()
	default:
		q.State = next
	}
	return statusOK
}

func queryRawQueue(q *qp, _, out record) status {
	for code, s := range rawStates {
		if s == q.State {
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
func (d *Device) sendFrames(q *qp, w *wqe) engine.Status {
	headers := w.ethernet[ethernetInline:][:be.Uint16(w.ethernet[ethernetInlineSize:])]
	if uint64(len(headers))+w.request.Length() > q.MaxMessage {
		return engine.LocalLengthError
	}
	payload, ok := q.Gather(w.request.Local, kit.LocalRead)
	if !ok {
		return engine.LocalProtectionError
	}
	frames := [][]byte{slices.Concat(headers, payload.Bytes())}
	if d.options.InlineL2 && len(headers) < ethernetHeaderSize+vlanSize {
		d.bus.Violation("%v, WQE %d: %d bytes of inline header, but the device needs 18", q, q.sent, len(headers))
		return engine.LocalOperationError
	}
	if w.operation() == opLSO {
		mss := int(be.Uint16(w.ethernet[ethernetMSS:]))
		var err error
		if frames, err = segmentTCP(frames[0], len(headers), mss); err != nil {
			d.trace("%v, WQE %d: %v", q, q.sent, err)
			return engine.LocalOperationError
		}
	}
	for _, frame := range frames {
		if len(frame) < ethernetHeaderSize {
			return engine.LocalLengthError
		}
		p, offloads := parsePacket(frame), w.ethernet[ethernetFlags]
		p.fillChecksums(offloads&offloadIPChecksum != 0, offloads&offloadL4Checksum != 0)
		if len(frame)+fcsSize > int(d.portMTU) || !d.steer(p) {
			d.stats.Dropped++
		}
	}
	return engine.Success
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
	q := d.qps.Get(t.rq)
	if t.indirect || q == nil || q.service != serviceRawRQ || !q.Receiving() {
		return false
	}
	r, ok := d.takeReceive(q, nil)
	if !ok {
		d.engine.OutOfBuffer++
		return false
	}
	be.PutUint32(r.entry[cqeQP:], tag)
	ipGood, l4Good := p.verifyChecksums()
	r.entry[cqeChecksums] = byte(checksumIPGood*bit(ipGood) | checksumL4Good*bit(l4Good))
	r.entry[cqeHeaders] = byte(headersIPv4*bit(p.version == 4) | headersIPv6*bit(p.version == 6) |
		headersTCP*bit(p.carries(protocolTCP)) | headersUDP*bit(p.carries(protocolUDP)))
	data := kit.Pieces{p.frame}
	if p.tagged && !q.created.is(rawKeepVLAN) {
		r.entry[cqeHeaders] |= headersStrippedVLAN
		be.PutUint16(r.entry[cqeVLAN:], p.vlan)
		data = kit.Pieces{p.frame[:etherTypeOffset], p.frame[etherTypeOffset+vlanSize:]}
	}
	q.Deliver(d.offer(q, r), data)
	return true
}
