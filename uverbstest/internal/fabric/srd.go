package fabric

import (
	"slices"

	"github.com/goverbs/goverbs/internal/driver"
)

// reorderWindow is how many of an SRD QP's oldest requests compete to be the next.
const reorderWindow = 32

// sendAny sends one of the requests of an SRD QP.
func (q *qp) sendAny() {
	queue := &q.send.queue
	first, chosen := queue.at(0), queue.at(q.f.order.IntN(min(queue.len, reorderWindow)))
	*first, *chosen = *chosen, *first
	r := queue.pop()
	q.away = append(q.away, r)
	payload, status := q.fetch(r)
	if status != driver.StatusSuccess {
		q.endAny(r, status)
		return
	}
	if q.transmit(r, payload); !r.finished && r.timer == nil {
		r.timer = q.f.after(efaAckTimeout, func() { q.timedOut(r) })
	}
}

func (q *qp) timedOut(r *request) {
	if r.timeouts++; r.timeouts > efaRetries && q.attr.State == driver.StateRTS {
		q.endAny(r, driver.StatusResponseTimeout)
	} else {
		q.requeue(r)
	}
}

// answeredAny takes the reply to one request.
func (q *qp) answeredAny(r *request, answer *reply) {
	if r.finished || q.attr.State != driver.StateRTS {
		return
	}
	if q.lastAway(r) < 0 { // It is about to be sent again, and that will be answered too.
		return
	}
	q.f.stop(&r.timer)
	if answer.notReady == nil {
		q.endAny(r, q.place(r, answer))
		return
	}
	again := func() { q.requeue(r) }
	switch {
	case q.attr.RNRRetries == forEver:
		r.timeouts, r.timer = 0, q.f.park(answer.notReady, efaRNRDelay, again)
	case r.notReadys < q.attr.RNRRetries:
		r.notReadys++
		r.timeouts, r.timer = 0, q.f.after(efaRNRDelay, again)
	default:
		q.endAny(r, driver.StatusRNRRetriesExceeded)
	}
}

// lastAway finds a request among those that are away. It is usually the last.
func (q *qp) lastAway(r *request) int {
	for i, other := range slices.Backward(q.away) {
		if other == r {
			return i
		}
	}
	return -1
}

func (q *qp) bringBack(r *request) {
	i := q.lastAway(r)
	q.away = slices.Delete(q.away, i, i+1)
	q.f.stop(&r.timer)
}

func (q *qp) requeue(r *request) {
	q.bringBack(r)
	q.send.queue.push(r)
	q.schedule()
}

// endAny ends a request. Only a fault on the QP's own side fails the QP.
func (q *qp) endAny(r *request, status driver.Status) {
	q.bringBack(r)
	q.finish(r, status)
	switch status {
	case driver.StatusLocalLength, driver.StatusLocalQPOperation, driver.StatusLocalProtection,
		driver.StatusFlushed, driver.StatusFatal:
		q.fail()
	default:
	}
}

// receiveSRD carries out a request at the port that it has reached. t is nil if no QP has its number.
func receiveSRD(t *qp, p *packet) reply {
	switch {
	case t == nil || t.kind != driver.SRD || !t.accepts(p) || t.attr.QKey != p.dest.QKey:
		return reply{status: driver.StatusRemoteInvalidDestination}
	case p.Op == driver.OpWriteImm && t.unsolicitedWrites != p.sender.unsolicitedWrites:
		return reply{status: driver.StatusRemoteInvalidRequest}
	case !p.Op.IsSend() && t.pd.handles[p.from] == 0:
		return reply{status: driver.StatusRemoteOperation}
	}
	return t.executeOnce(p)
}
