package engine

import "github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"

// RunSends executes or flushes the WQEs that have been rung, until one has to wait.
func (q *QP) RunSends() {
	if q.sending { // A QP that sends to itself has failed as the responder.
		return
	}
	q.sending = true
	defer func() { q.sending = false }()
	for !q.waiting {
		w := q.queues.NextWQE()
		if w == nil {
			return
		}
		q.step(w)
	}
}

// step finishes one WQE, or leaves the queue waiting to try it again.
func (q *QP) step(w WQE) {
	result := q.attempt(w)
	if q.waiting {
		return
	}
	q.timeouts, q.rnrNaks = 0, 0
	w.Finish(result)
	switch {
	case result.Status == Success || q.State != RTS:
	case q.Transport == UD || q.Transport == UC: // These go on receiving.
		q.State = SendError
	default:
		q.Fail()
	}
}

// attempt returns the outcome of a WQE, which means nothing if it has left the QP waiting.
func (q *QP) attempt(w WQE) Result {
	r := w.Request()
	result := Result{Length: r.Length(), Time: q.now()}
	switch {
	case q.State != RTS:
		result.Status = Flushed
	case r.Op == OpVendor:
		result.Status = w.Perform()
	case result.Length > q.MaxMessage:
		result.Status = LocalLengthError
	default:
		q.transmit(w, &result)
	}
	return result
}

// Gather returns the memory of a request's local segments, if their keys allow the access.
func (q *QP) Gather(sources []Source, needed kit.Rights) (local kit.Pieces, ok bool) {
	for _, s := range sources {
		found := kit.Pieces{s.Inline}
		if s.Inline == nil {
			if found, ok = q.translate(s.Segment, q.PD, needed); !ok {
				return nil, false
			}
		}
		local = append(local, found...)
	}
	return local, true
}

// translate lets an empty segment pass with any key, as the InfiniBand specification does.
func (q *QP) translate(s kit.Segment, pd uint32, needed kit.Rights) (kit.Pieces, bool) {
	if s.Length == 0 {
		return nil, true
	}
	return q.queues.Translate(s, pd, needed)
}

func (q *QP) transmit(w WQE, result *Result) {
	m := Message{Request: w.Request(), From: q, WQE: w}
	needed := kit.LocalRead
	if m.Op.Fetches() {
		needed = kit.LocalWrite
	}
	var ok bool
	if m.local, ok = q.Gather(m.Local, needed); !ok {
		result.Status = LocalProtectionError
		return
	}
	if m.Op.Fetches() && result.Length <= m.CQERoom {
		result.Data = make([]byte, result.Length)
		m.local = kit.Pieces{result.Data}
	}
	switch q.Transport {
	case UD:
		result.Dropped = !m.sendDatagram()
	case UC:
		result.Dropped = m.exchange() != Success
		m.advance(!result.Dropped)
	default:
		result.Status = m.sendReliably()
	}
	if m.Op.Fetches() {
		result.Time = q.now()
	}
}

func (m *Message) sendReliably() Status {
	status := m.exchange()
	switch {
	case status == Success:
		m.advance(true)
	case m.From.State != RTS: // It has failed as its own responder.
	case status == RetryExceeded:
		m.From.awaitAnswer()
	case status == RNRRetryExceeded:
		m.From.awaitReceive(m.QP.RNRTimer)
	}
	return status
}

// exchange takes a connected message to its responder once, and returns the answer.
func (m *Message) exchange() Status {
	for _, m.Target = range m.WQE.Route() {
		if m.isAnswered() {
			return m.respond()
		}
	}
	return RetryExceeded
}

// isAnswered reports whether the responder takes the message for one of its connection.
// If not, the requester hears nothing.
func (m *Message) isAnswered() bool {
	from, to := m.From, m.QP
	switch {
	case !to.Receiving() || from.timeouts > from.Retries:
		return false
	case from.Transport == DCInitiator:
		return to.Transport == DCTarget
	case from.Transport == UC: // It follows any jump of the PSN.
		return to.Transport == UC
	}
	return to.Transport == RC && to.RemoteQP == from.Number && to.ReceivePSN == from.SendPSN
}

// advance counts the packets of a connected message that has left for good.
func (m *Message) advance(delivered bool) {
	const psnMask = 1<<24 - 1
	from, length := m.From, m.Length()
	packets := uint32(max(kit.RoundUp(length, from.MTU)/from.MTU, 1))
	from.SendPSN = (from.SendPSN + packets) & psnMask
	from.engine.Sent.add(packets, length)
	if delivered {
		m.QP.ReceivePSN = from.SendPSN
		from.engine.Received.add(packets, length)
	}
}
