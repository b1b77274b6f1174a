package connectx

import "github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"

// dctFields maps the fields of a QP's context to those of a DC target's.
var dctFields = map[field]field{
	qpSRQ: dctSRQ, qpReceiveCQ: dctCQ, qpPD: dctPD, qpUserIndex: dctUserIndex, qpDCKey: dctKey,
	qpAllowRead: dctAllowRead, qpAllowWrite: dctAllowWrite, qpAllowAtomic: dctAllowAtomic,
	qpRNRTimer: dctRNRTimer, qpScatterReceives: dctScatter, pathPort: dctPort, pathPKeyIndex: dctPKeyIndex,
}

// createDCT makes a DC target: a QP that only receives, through an SRQ.
func (d *Device) createDCT(in, out record) status {
	q := &qp{service: serviceDCT, ctx: make(record, qpContextSize), created: in.from(cmdContext).clone(contextSize)}
	q.ctx.set(fields{qpNoSQ: 1, qpRQType: rqShared})
	for to, from := range dctFields {
		q.ctx.put64(to, q.created.get64(from))
	}
	result := d.addQP(q, in, out)
	if result == statusOK {
		q.State = engine.RTR
	}
	return result
}

func queryDCT(q *qp, _, out record) status {
	copy(out.from(cmdContext), q.created)
	return statusOK
}

func (d *Device) drainDCT(q *qp, _, _ record) status {
	q.reset()
	d.announce(eventDCTDrained, q)
	return statusOK
}
