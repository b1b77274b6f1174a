package mlx5

import (
	"slices"

	"github.com/goverbs/goverbs/uverbs"
)

// The device does the same on both cards. An entry starts as random bytes, so a
// library that reads a field from the wrong place gets another value.

const (
	remoteAborted = 0x22
	pageFault     = 0x93 // the vendor's syndrome with it, if an SRQ's buffer is paged out
)

// syndromes are those that ConnectX reports, and one that it does not.
var syndromes = []byte{0x01, 0x02, 0x04, 0x05, 0x06, 0x10, 0x11, 0x12, 0x13, 0x14, 0x15, 0x16, remoteAborted, 0x7f}

// full leaves room for the marker of a resize.
func (q *twinCQ) full() bool { return q.device.theirs.unpolled() >= q.device.theirs.entries()-2 }

// entry returns a random one of an opcode, or now and then a failure.
func (t *twin) entry(good, bad cqeOpcode) (e cqe, failed bool) {
	t.fill(e[:])
	if failed = t.oneIn(16); !failed {
		e.setOpcode(good)
		return e, false
	}
	syndrome := pick(t, syndromes)
	e.setOpcode(bad)
	e.setSyndrome(syndrome, byte(t.between(0, pageFault-1)))
	t.tally.failures[failure{bad, syndrome}]++
	return e, true
}

func (t *twin) push(q *twinCQ, e both[cqe]) {
	t.plant(completions, e.ours[36:48]) // the immediate data and the length
	q.device.theirs.push(e.theirs)
	q.device.ours.push(e.ours)
}

// execute completes some of the requests that were posted.
func (t *twin) execute(q *twinQP) error {
	for n := t.between(1, 2*maxBatch); n > 0 && len(q.unfetched) > 0 && !q.sendCQ.full(); n-- {
		// The rings are known to be alike.
		w, _ := q.device.theirs.fetch()
		q.device.ours.fetch()
		if blocks := uint16(len(q.device.ours.sendRing) / blockSize); (q.device.ours.fetched-1)%blocks < w.counter%blocks {
			t.tally.note(wrappedWQE)
		}
		length := q.unfetched[0]
		q.unfetched = q.unfetched[1:]
		e, failed := t.entry(cqeSent, cqeSendFailed)
		if w.signalled || failed {
			e.setLength(length)
			both := both[cqe]{e, e}
			t.cards.theirs.sent(&both.theirs, q.device.theirs, w)
			t.cards.ours.sent(&both.ours, q.device.ours, w)
			t.push(q.sendCQ, both)
		}
	}
	return nil
}

// arrival returns the entry of a message that the QP's type can receive.
func (t *twin) arrival(q *twinQP) both[cqe] {
	opcodes := []cqeOpcode{cqeSend, cqeSendImm, cqeWriteImm, cqeSendInvalid}
	switch q.QPType {
	case uverbs.RawPacket:
		opcodes = opcodes[:1]
	case uverbs.UD:
		opcodes = opcodes[:2]
	default:
	}
	e, _ := t.entry(pick(t, opcodes), cqeReceiveFailed)
	e.setLength(t.rng.Uint32() >> 1)
	return both[cqe]{e, e}
}

// deliver completes some of the receives that were posted.
func (t *twin) deliver(q *twinQP) error {
	if q.srq != nil {
		return t.deliverShared(q)
	}
	d := q.device
	for n := t.between(1, 2*maxBatch); n > 0 && d.theirs.received != d.theirs.recvCounter() && !q.recvCQ.full(); n-- {
		e := t.arrival(q)
		t.cards.theirs.received(&e.theirs, d.theirs)
		t.cards.ours.received(&e.ours, d.ours)
		t.push(q.recvCQ, e)
	}
	return nil
}

func (t *twin) deliverShared(q *twinQP) error {
	s, d := q.srq, q.srq.device
	for n := t.between(1, 2*maxBatch); n > 0 && d.theirs.taken != d.theirs.counter(); n-- {
		s.taken = append(s.taken, both[uint16]{d.theirs.take(), d.ours.take()})
	}
	for n := t.between(1, 2*maxBatch); n > 0 && len(s.taken) > 0 && !q.recvCQ.full(); n-- {
		i, e := t.rng.IntN(len(s.taken)), t.arrival(q)
		if t.oneIn(64) {
			t.tally.note(pagedOutReceive)
			e.theirs.setOpcode(cqeReceiveFailed)
			e.theirs.setSyndrome(remoteAborted, pageFault)
			e.ours = e.theirs
		}
		xrc := q.QPType == uverbs.XRCRecv
		t.cards.theirs.shared(&e.theirs, q.device.theirs, d.theirs, s.taken[i].theirs, xrc)
		t.cards.ours.shared(&e.ours, q.device.ours, d.ours, s.taken[i].ours, xrc)
		t.push(q.recvCQ, e)
		s.taken = slices.Delete(s.taken, i, i+1)
	}
	return nil
}
