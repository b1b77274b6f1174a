package connectx

// A receive is a receive WQE that a message has claimed.
type receive struct {
	list   []byte // of data segments
	pd, cq uint32
	entry  *cqe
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
		list: d.read(nil, q.buffer, uint64(uint32(q.received)%q.rqEntries)*q.rqStride, q.rqStride),
		pd:   q.pd(), cq: q.ctx.get(qpReceiveCQ), entry: d.newCQE(q, nil, completionReceive, q.received),
	}
	q.received++
	return r, true
}

// scatter writes a message into a receive's buffers. Like hardware, it checks
// only the segments that the message reaches.
func (d *Device) scatter(q *qp, r receive, data pieces) syndrome {
	var room pieces
	left := data.size()
	for list := r.list; left > 0; list = list[segmentSize:] {
		if len(list) == 0 {
			return errLength
		}
		s := readSegment(list)
		if s.key == keyEndOfList {
			return errLength
		}
		s.length = min(s.length, left)
		var ok bool
		if room, ok = d.translate(room, s, access{r.pd, q.number, keyLocalWrite}); !ok {
			return errProtection
		}
		left -= s.length
	}
	room.fill(data...)
	return success
}

// deliver completes a receive with a message, or fails the QP if it does not fit.
func (d *Device) deliver(q *qp, r receive, data pieces, solicited bool) syndrome {
	result := d.scatter(q, r, data)
	if result == success {
		be.PutUint32(r.entry[cqeLength:], uint32(data.size()))
		d.complete(q, r.cq, r.entry, solicited)
	} else {
		d.reject(q, r, result)
	}
	return result
}

func (d *Device) reject(q *qp, r receive, cause syndrome) {
	r.entry.setError(completionReceiveError, cause)
	be.PutUint32(r.entry[cqeQP:], q.number)
	d.complete(q, r.cq, r.entry, false)
	d.fail(q)
}

// sharedQueue returns the SRQ that a QP receives from, or nil.
func (d *Device) sharedQueue(q *qp) *srq {
	if q.ctx.get(qpRQType) != rqShared {
		return nil
	}
	return d.srqs.live[q.ctx.get(qpSRQ)]
}
