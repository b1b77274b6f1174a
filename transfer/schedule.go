package transfer

import (
	"errors"
	"slices"

	"github.com/goverbs/goverbs/transfer/internal/wire"
)

// An opQueue is a list of operations that take turns.
type opQueue struct {
	head, tail *Op
	len        int
}

// push leaves an operation that is queued where it is.
func (q *opQueue) push(op *Op) {
	if op.queue != nil {
		return
	}
	if op.queue, op.prev = q, q.tail; q.tail == nil {
		q.head = op
	} else {
		q.tail.next = op
	}
	q.tail = op
	q.len++
}

// dequeue takes the operation out of its queue, if it is in one.
func (op *Op) dequeue() {
	q := op.queue
	if q == nil {
		return
	}
	if op.prev == nil {
		q.head = op.next
	} else {
		op.prev.next = op.next
	}
	if op.next == nil {
		q.tail = op.prev
	} else {
		op.next.prev = op.prev
	}
	op.queue, op.prev, op.next = nil, nil, nil
	q.len--
}

func (p *Peer) queueFor(kind opKind) *opQueue {
	switch kind {
	case opRead, opWrite:
		return &p.bulk
	case opAtomic:
		return &p.atomics
	case opMessage:
		return &p.messages
	}
	return &p.queue
}

// schedule sends all that can be sent, a piece of each operation in turn. It follows whatever may have made room.
func (p *Peer) schedule() {
	if p.scheduling || p.err != nil {
		return
	}
	p.scheduling = true
	for _, s := range p.slots {
		if s.lane != nil {
			s.lane.probe()
		}
	}
	p.runQueue(&p.queue, func() bool { return true })
	p.runCalls()
	p.runQueue(&p.bulk, p.hasRoomForData)
	if p.scheduling = false; p.session != nil && len(p.ops) > 0 {
		p.mend()
	}
}

// runQueue ends when a whole round has sent nothing. Asking for room first keeps a long queue from being walked in
// vain.
func (p *Peer) runQueue(q *opQueue, hasRoom func() bool) {
	for idle := 0; idle < q.len && hasRoom(); {
		op := q.head
		op.dequeue()
		if idle++; p.session != nil && p.step(op) {
			idle = 0
		}
		if op.advance(); op.queue == nil {
			idle = 0
		}
	}
}

// runCalls sends atomics and messages in turn. It looks only at the first of each, since those behind it would mostly
// wait for the same thing, and there may be very many.
func (p *Peer) runCalls() {
	for idle := 0; idle < 2 && p.session != nil && p.session.hasRoom(); {
		op := p.atomics.head
		if p.messagesTurn = !p.messagesTurn; p.messagesTurn {
			op = p.messages.head
		}
		if idle++; op == nil {
			continue
		}
		if p.step(op) || op.err != nil {
			idle = 0
		}
		if len(op.todo) == 0 {
			op.dequeue()
		}
	}
}

func (p *Peer) hasRoomForData() bool {
	if up, _ := p.hasLane(); up {
		return p.pickLane(0) != nil
	}
	return p.session != nil && p.session.hasRoom()
}

// step reports whether it has sent a piece of an operation.
func (p *Peer) step(op *Op) bool {
	s, doubtful := p.session, p.target.doubts > 0
	switch op.kind {
	case opSettle:
		if !doubtful {
			op.todo = nil
		}
		return false
	case opOpen:
		return p.stepOpen(op)
	case opAtomic:
		return p.usable(op) && !doubtful && s.sendAtomic(op)
	case opMessage:
		return (op.segment == nil || p.usable(op)) && s.sendChunk(op)
	default:
		return p.usable(op) && (op.kind == opRead || !doubtful) && p.stepData(op)
	}
}

// usable reports whether an operation's segment is known to exist. It asks once on each connection, and after a
// failure. The answer also shows that the peer has taken up this connection, and so would find it for a fence.
func (p *Peer) usable(op *Op) bool {
	seg := op.segment
	if seg.err != nil {
		op.cancel(seg.err)
	} else if seg.checked != p.session {
		seg.lookUp(p.session)
	}
	return seg.err == nil && seg.checked == p.session
}

func (p *Peer) stepOpen(op *Op) bool {
	if !p.wantsLanes {
		p.wantsLanes = true
		p.arrange()
	}
	switch up, soon := p.hasLane(); {
	case !p.usable(op) || soon:
	case !up && p.engine.config.RequireRDMA:
		op.cancel(p.whyNoRDMA())
	default:
		op.todo = nil
	}
	return false
}

func (p *Peer) stepData(op *Op) bool {
	seg := op.segment
	up, soon := p.hasLane()
	switch needsRDMA := p.engine.config.RequireRDMA || op.offHost || !seg.onHost; {
	case up:
		l := p.pickLane(op.near)
		if l == nil {
			return false
		}
		i := slices.IndexFunc(seg.keys, func(k wire.Key) bool { return k.Rail == l.remote.ID })
		switch {
		case i >= 0:
			l.post(op, seg.keys[i])
		case seg.rails != p.session.railChanges: // The peer has opened that device since.
			seg.lookUp(p.session)
		default:
			l.fail(errors.New("the peer has no key for the segment on that device"))
		}
		return i >= 0
	case soon:
	case !needsRDMA:
		return p.session.sendRange(op)
	case !p.hadSlots && !slices.Contains(p.engine.rails, nil):
		op.cancel(p.whyNoRDMA()) // There is no link that could heal.
	}
	return false
}
