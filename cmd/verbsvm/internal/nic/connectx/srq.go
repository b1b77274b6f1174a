package connectx

import "github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"

// An srq is a shared receive queue: a linked list of WQEs.
type srq struct {
	pages      kit.PageList
	created    record
	number, pd uint32
	record     uint64
	entries    uint32
	stride     uint64
	limit      uint32

	xrc                   bool
	domain, cq, userIndex uint32 // XRC only

	head, received uint16
}

// srqNext is the offset of the link in the segment that starts each WQE.
const srqNext = 2

func (d *Device) createRMP(in, out record) status {
	ctx := in.from(cmdWideContext).clone(wideContextSize)
	s := &srq{
		created: ctx, pd: ctx.get(wqPD), record: ctx.get64(wqRecord),
		entries: 1 << ctx.get(wqLogSize), stride: 1 << ctx.get(wqLogStride),
	}
	return d.addSRQ(s, in, out, ctx.get(wqLogPageSize), ctx.get(wqPageOffset))
}

func (d *Device) createXRCSRQ(in, out record) status {
	ctx := in.from(cmdContext).clone(contextSize)
	s := &srq{
		created: ctx, pd: ctx.get(xrcPD), record: ctx.get64(xrcRecord),
		entries: 1 << ctx.get(xrcLogSize), stride: segmentSize << ctx.get(xrcLogStride),
		xrc: true, domain: ctx.get(xrcDomain), cq: ctx.get(xrcCQ), userIndex: ctx.get(xrcUserIndex),
	}
	return d.addSRQ(s, in, out, ctx.get(xrcLogPageSize), ctx.get(xrcPageOffset))
}

func (d *Device) addSRQ(s *srq, in, out record, logPageSize, pageOffset uint32) status {
	var ok bool
	s.pages, ok = newPageList(in, logPageSize, pageOffset, uint64(s.entries)*s.stride)
	if !ok || s.entries > 1<<logMaxQueueSize || s.stride < segmentSize || s.stride > maxReceiveWQE {
		return statusBadParam
	}
	result := d.srqs.create(s, out)
	s.number = out.get(cmdNumber)
	return result
}

func armRMP(s *srq, in, _ record) status {
	s.limit = in.from(cmdWideContext).get(wqLimit)
	return statusOK
}

func armXRCSRQ(s *srq, in, _ record) status {
	s.limit = in.get(xrcArmLimit)
	return statusOK
}

func queryRMP(s *srq, _, out record) status {
	s.created.put(wqLimit, s.limit)
	copy(out.from(cmdWideContext), s.created)
	return statusOK
}

func queryXRCSRQ(s *srq, _, out record) status {
	s.created.put(xrcLimit, s.limit)
	copy(out.from(cmdContext), s.created)
	return statusOK
}

// sharedPosted returns how many WQEs wait in an SRQ.
func (d *Device) sharedPosted(s *srq) uint32 {
	posted := uint32(uint16(d.doorbellRecord(s.record)) - s.received)
	switch {
	case posted >= s.entries && posted > 0: // one WQE always stays behind, as the end of the list
		d.bus.Violation("SRQ %#x overrun: %d receives posted to a list of %d", s.number, posted, s.entries)
	case posted > 0 && uint32(s.head) >= s.entries:
		d.bus.Violation("SRQ %#x links to WQE %d of %d", s.number, s.head, s.entries)
	default:
		return posted
	}
	return 0
}

// takeShared consumes the WQE at the head of an SRQ.
func (d *Device) takeShared(q *qp, s *srq) (receive, bool) {
	posted := d.sharedPosted(s)
	if posted == 0 {
		return receive{}, false
	}
	w := d.read(s.pages, uint64(s.head)*s.stride, s.stride)
	r := receive{list: w[segmentSize:], pd: s.pd, cq: q.ctx.get(qpReceiveCQ)}
	r.entry = d.newCQE(q, s, completionReceive, s.head)
	if s.xrc {
		r.cq = s.cq
	}
	s.head = be.Uint16(w[srqNext:])
	s.received++
	if posted <= s.limit {
		s.limit = 0
		d.raise(d.subscriber(eventSRQLimit), eventSRQLimit, about(s.number))
	}
	return r, true
}
