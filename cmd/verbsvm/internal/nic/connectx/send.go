package connectx

import (
	"fmt"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"
)

func (d *Device) block(q *qp, index uint16) []byte {
	offset := q.sqOffset + uint64(uint32(index)%q.sqBlocks)*entrySize
	return d.bus.Memory(q.pages.Address(offset), entrySize)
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

// NextWQE implements [engine.Queues].
func (q *qp) NextWQE() engine.WQE {
	d, afterUMR := q.device, q.afterUMR
	q.afterUMR = false
	if q.sent == q.rung {
		return nil
	}
	b := d.fetch(q, q.sent)
	if err := q.checkHeader(readHeader(b)); err != nil {
		// The next WQE cannot be found, so the rest of the ring is given up.
		d.bus.Violation("%v, WQE %d: %v", q, q.sent, err)
		q.sent, q.retired = q.rung, q.rung
		q.Abort(engine.EventFatal)
		return nil
	}
	if afterUMR && !q.kernel && b[controlFlags]&flagsFence == 0 {
		d.bus.Violation("%v, WQE %d: no fence after a UMR that has not completed", q, q.sent)
	}
	w := parseWQE(q, b)
	if w.flags&flagSignaled != 0 {
		w.request.CQERoom = d.scatterRoom(q.ctx.get(qpScatterSends), q.ctx.get(qpSendCQ))
	}
	return w
}

func (q *qp) checkHeader(h header) error {
	switch {
	case h.index() != q.sent:
		return fmt.Errorf("its index is %d", h.index())
	case h.qp() != q.Number:
		return fmt.Errorf("its QP number is %#x", h.qp())
	case h.segments() == 0 || h.blocks() > q.rung-q.sent:
		return fmt.Errorf("it has %d segments, and %d blocks were rung", h.segments(), q.rung-q.sent)
	}
	return nil
}

// Request implements [engine.WQE].
func (w *wqe) Request() *engine.Request { return &w.request }

// Perform carries out the WQEs that are no messages of a transport.
func (w *wqe) Perform() engine.Status {
	q, d := w.from, w.from.device
	switch {
	case q.kernel && q.service == serviceRawSQ:
		return engine.Success // The netdev's frames go nowhere.
	case w.malformed != nil:
		d.bus.Violation("%v, WQE %d: %v", q, q.sent, w.malformed)
		return engine.LocalOperationError
	case w.operation() == opNop:
		return engine.Success
	case w.operation() == opUMR:
		return d.rewriteKey(q, w)
	}
	return d.sendFrames(q, w)
}

// Finish implements [engine.WQE].
func (w *wqe) Finish(result engine.Result) {
	q, d := w.from, w.from.device
	d.trace("%v, WQE %d: opcode %#x, %d bytes: syndrome %#x",
		q, q.sent, w.operation(), result.Length, syndromes[result.Status])
	q.sent += w.blocks()
	q.afterUMR = w.operation() == opUMR
	if !q.kernel {
		d.stats.SendWQEs++
		d.stats.InlineWQEs += uint32(bit(w.hasInline()))
		d.stats.Dropped += uint32(bit(result.Dropped))
	}
	if result.Status != engine.Success || w.flags&flagSignaled != 0 {
		d.completeSend(q, w.header, result)
	}
}

func (d *Device) completeSend(q *qp, h header, result engine.Result) {
	q.retired = h.index() + h.blocks()
	entry := d.newCQE(q, nil, completionSend, h.index())
	entry[cqeQP] = byte(h.operation())
	if result.Status != engine.Success {
		entry.setKind(completionSendError)
	}
	d.complete(q, q.ctx.get(qpSendCQ), entry, result, false)
}
