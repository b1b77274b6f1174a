package connectx

import (
	"fmt"
	"time"
)

func (d *Device) block(q *qp, index uint16) []byte {
	return d.dma(q.address(q.sqOffset+uint64(uint32(index)%q.sqBlocks)*entrySize), entrySize)
}

// fetch copies the WQE that starts at a block of the send ring. It has at least
// one segment.
func (d *Device) fetch(q *qp, index uint16) []byte {
	b := append([]byte(nil), d.block(q, index)...)
	size := max(readHeader(b).segments(), 1) * segmentSize
	for len(b) < size {
		index++
		b = append(b, d.block(q, index)...)
	}
	return b[:size]
}

// runSQ executes or flushes the WQEs that have been rung.
func (d *Device) runSQ(q *qp) {
	if q.sending { // a QP that sends to itself has failed as the responder
		return
	}
	q.sending = true
	defer func() { q.sending = false }()
	for afterUMR := false; q.sent != q.rung && !q.waiting; {
		b := d.fetch(q, q.sent)
		h := readHeader(b)
		if err := q.checkHeader(h); err != nil {
			d.bus.Violation("%v, WQE %d: %v", q, q.sent, err)
			d.abandon(q)
			return
		}
		if afterUMR && !q.kernel && b[controlFlags]&flagsFence == 0 {
			d.bus.Violation("%v, WQE %d: no fence after a UMR that has not completed", q, q.sent)
		}
		d.step(q, b)
		afterUMR = h.operation() == opUMR
	}
}

func (q *qp) checkHeader(h header) error {
	switch {
	case h.index() != q.sent:
		return fmt.Errorf("its index is %d", h.index())
	case h.qp() != q.number:
		return fmt.Errorf("its QP number is %#x", h.qp())
	case h.segments() == 0 || h.blocks() > q.rung-q.sent:
		return fmt.Errorf("it has %d segments, and %d blocks were rung", h.segments(), q.rung-q.sent)
	}
	return nil
}

// abandon gives up on a ring in which the next WQE cannot be found.
func (d *Device) abandon(q *qp) {
	q.sent, q.retired = q.rung, q.rung
	d.abort(q, eventQPFatal)
}

// step finishes one WQE, or leaves the queue waiting to try it again.
func (d *Device) step(q *qp, b []byte) {
	h := readHeader(b)
	length, result := d.perform(q, b)
	if q.waiting {
		return
	}
	d.trace("%v, WQE %d: opcode %#x, %d bytes: syndrome %#x", q, q.sent, h.operation(), length, result)
	q.sent += h.blocks()
	q.timeouts, q.rnrNaks = 0, 0
	if !q.kernel {
		d.stats.SendWQEs++
	}
	if result != success || b[controlFlags]&flagSignaled != 0 {
		d.completeSend(q, h, length, result)
	}
	switch {
	case result == success || q.state != stateRTS:
	case q.service == serviceUD || q.service == serviceUC: // these go on receiving
		q.state = stateSendError
	default:
		d.fail(q)
	}
}

func (d *Device) completeSend(q *qp, h header, length uint64, result syndrome) {
	q.retired = h.index() + h.blocks()
	entry := d.newCQE(q, nil, completionSend, h.index())
	entry[cqeQP] = byte(h.operation())
	if result == success {
		be.PutUint32(entry[cqeLength:], uint32(length))
	} else {
		entry.setError(completionSendError, result)
	}
	d.complete(q, q.ctx.get(qpSendCQ), entry, false)
}

func (d *Device) perform(q *qp, b []byte) (length uint64, result syndrome) {
	if q.kernel && q.service == serviceRawSQ && q.state == stateRTS {
		return 0, success // the netdev's frames go nowhere
	}
	w, err := parseWQE(q.service, b)
	switch {
	case q.state != stateRTS:
		return 0, errFlushed
	case err != nil:
		d.bus.Violation("%v, WQE %d: %v", q, q.sent, err)
		return 0, errOperation
	case w.operation() == opNop:
		return 0, success
	case w.operation() == opUMR:
		return 0, d.rewriteKey(q, w)
	case w.length > 1<<q.ctx.get(qpLogMaxLength):
		return 0, errLength
	}
	right := keyLocalRead
	if w.operation().fetches() {
		right = keyLocalWrite
	}
	local, ok := d.gather(q, w, right)
	if !ok {
		return 0, errProtection
	}
	result = d.transmit(q, w, local)
	if w.hasInline() && !q.kernel && !q.waiting {
		d.stats.InlineWQEs++
	}
	return w.length, result
}

// gather returns the local memory of a WQE.
func (d *Device) gather(q *qp, w *wqe, right field) (local pieces, ok bool) {
	for _, s := range w.data {
		if s.inline != nil {
			local = append(local, s.inline)
		} else if local, ok = d.translate(local, s.segment, access{q.pd(), q.number, right}); !ok {
			return nil, false
		}
	}
	return local, true
}

// An emulated guest is far slower than the machines that transport timers are
// chosen for, so a finite number of retries takes at least this long each.
const (
	minRetryDelay  = 50 * time.Millisecond
	retryForever   = 7
	maxRNRBackoff  = 16 // milliseconds
	ackTimeoutUnit = 4096 * time.Nanosecond
)

// rnrDelay decodes an RNR timer: 10 µs, then steps of about √2 up to 655 ms,
// which has the code 0.
func rnrDelay(code uint32) time.Duration {
	const unit = 10 * time.Microsecond
	switch {
	case code == 0:
		return unit << 16
	case code == 1:
		return unit
	case code%2 == 0:
		return unit << (code / 2)
	}
	return 3 * unit << (code/2 - 1)
}

// retryNotReady makes a QP wait for a receive, if it has retries left.
func (d *Device) retryNotReady(q *qp, timer uint32) {
	d.stats.RNRNaks++
	q.rnrNaks++
	switch limit := q.ctx.get(qpRNRRetries); {
	case limit == retryForever:
		d.retry(q, max(rnrDelay(timer), time.Duration(min(q.rnrNaks, maxRNRBackoff))*time.Millisecond))
	case q.rnrNaks <= limit:
		d.retry(q, max(rnrDelay(timer), minRetryDelay))
	}
}

// awaitAnswer makes a QP wait out its timeout, unless it has done so for its
// last retry too.
func (d *Device) awaitAnswer(q *qp) {
	if q.timeouts > q.ctx.get(qpRetries) {
		return
	}
	d.stats.Timeouts++
	q.timeouts++
	q.waiting = true
	if exponent := q.ctx.get(pathTimeout); exponent != 0 { // zero means for ever
		d.retry(q, max(ackTimeoutUnit<<exponent, minRetryDelay))
	}
}

func (d *Device) retry(q *qp, delay time.Duration) {
	q.waiting = true
	d.later(q, delay, func() {
		q.waiting = false
		d.runSQ(q)
	})
}
