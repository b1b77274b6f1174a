package connectx

// createDCT makes a DC target: a QP that only receives, through an SRQ.
func (d *Device) createDCT(in, out record) status {
	dct := in.from(cmdContext).clone(contextSize)
	ctx := make(record, qpContextSize)
	ctx.set(fields{
		qpNoSQ: 1, qpRQType: rqShared, qpSRQ: dct.get64(dctSRQ), qpReceiveCQ: dct.get64(dctCQ), qpPD: dct.get64(dctPD),
		qpUserIndex: dct.get64(dctUserIndex), qpDCKey: dct.get64(dctKey), qpRNRTimer: dct.get64(dctRNRTimer),
		qpAllowRead: dct.get64(dctAllowRead), qpAllowWrite: dct.get64(dctAllowWrite), qpAllowAtomic: dct.get64(dctAllowAtomic),
	})
	return d.addQP(&qp{ctx: ctx, created: dct, service: serviceDCT, state: stateRTR}, in, out)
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
