package connectx

import (
	"slices"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"
)

// A receive is a receive WQE that a message has claimed.
type receive struct {
	list      []byte // of data segments
	pd, cq    uint32
	entry     *cqe
	solicited bool
}

// TakeReceive implements [engine.Queues].
func (q *qp) TakeReceive(m *engine.Message) (engine.Receive, bool) {
	d := q.device
	if m == nil {
		r, ok := d.takeReceive(q, nil)
		return d.offer(q, r), ok
	}
	w := m.WQE.(*wqe)
	shared := d.sharedQueue(q)
	if q.service == serviceXRC {
		shared = d.srqs.Get(w.srq)
	}
	r, ok := d.takeReceive(q, shared)
	if !ok {
		return engine.Receive{}, false
	}
	if kind, special := receiveKinds[m.Op]; special {
		r.entry.setKind(kind)
		be.PutUint32(r.entry[cqeImmediate:], m.Immediate)
	}
	if q.gsi {
		be.PutUint32(r.entry[cqeImmediate:], uint32(q.pkey()))
	}
	d.describe(r.entry, w.from, w.route)
	r.solicited = m.Solicited
	return d.offer(q, r), true
}

var receiveKinds = map[engine.Op]completion{
	engine.OpWriteImmediate: completionWriteImmediate,
	engine.OpSendImmediate:  completionImmediate,
	engine.OpSendInvalidate: completionInvalidate,
}

// offer puts a claimed receive in the engine's terms.
func (d *Device) offer(q *qp, r receive) engine.Receive {
	offered := engine.Receive{PD: r.pd, CQERoom: d.scatterRoom(q.ctx.get(qpScatterReceives), r.cq)}
	for b := range slices.Chunk(r.list, segmentSize) {
		s := readSegment(b)
		if s.Key == keyEndOfList {
			break
		}
		offered.Buffers = append(offered.Buffers, s)
	}
	offered.Finish = func(result engine.Result) {
		if result.Status != engine.Success {
			r.entry.setKind(completionReceiveError)
			be.PutUint32(r.entry[cqeQP:], q.Number) // in place of a frame's flow tag
		}
		d.complete(q, r.cq, r.entry, result, r.solicited)
	}
	return offered
}

// takeReceive consumes a WQE of s or, if s is nil, of the QP's own queue.
func (d *Device) takeReceive(q *qp, s *srq) (receive, bool) {
	if s != nil {
		return d.takeShared(q, s)
	}
	if q.rqEntries == 0 {
		return receive{}, false
	}
	posted := uint32(uint16(d.doorbellRecord(q.ctx.get64(qpRecord))) - q.received)
	if posted > q.rqEntries {
		d.bus.Violation("%v: receive queue overrun: %d receives posted to a ring of %d", q, posted, q.rqEntries)
	}
	if posted == 0 || posted > q.rqEntries {
		return receive{}, false
	}
	r := receive{
		list: d.read(q.pages, uint64(uint32(q.received)%q.rqEntries)*q.rqStride, q.rqStride),
		pd:   q.PD, cq: q.ctx.get(qpReceiveCQ), entry: d.newCQE(q, nil, completionReceive, q.received),
	}
	q.received++
	return r, true
}

// sharedQueue returns the SRQ that a QP receives from, or nil.
func (d *Device) sharedQueue(q *qp) *srq {
	if q.ctx.get(qpRQType) != rqShared {
		return nil
	}
	return d.srqs.Get(q.ctx.get(qpSRQ))
}
