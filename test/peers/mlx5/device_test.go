package mlx5

import (
	"errors"
	"fmt"
	"slices"

	"github.com/goverbs/goverbs/test/peers/internal/oracle"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

// cards do the same under both libraries. An entry starts as random bytes, so a
// library that reads a field from the wrong place gets another value.
type cards struct {
	*oracle.Twin
	settings
	both oracle.Both[*card]

	// exactSRQs says that libmlx5 links an SRQ's entries as we do.
	exactSRQs bool

	unfetched map[*oracle.QP][]uint32 // the length of each request that the device has yet to fetch
	owesFence map[*oracle.QP]bool     // the last request changed a window

	// taken has the entries that the device holds. It completes them in any order.
	taken map[*oracle.SRQ][]oracle.Both[uint16]

	// Where the batch under way starts, and what fills the free blocks from there.
	start  uint16
	poison byte
}

func newCards(t *oracle.Twin, s settings) *cards {
	const linksByPosition = 1000
	return &cards{
		Twin: t, settings: s, both: oracle.Drivers[*card](t), exactSRQs: verbs.Release(t.TB) >= linksByPosition,
		unfetched: map[*oracle.QP][]uint32{}, owesFence: map[*oracle.QP]bool{},
		taken: map[*oracle.SRQ][]oracle.Both[uint16]{},
	}
}

// Both cards number their queues alike.

func (c *cards) qp(q *oracle.QP) oracle.Both[*qp] {
	return oracle.Each(c.both, func(c *card) *qp { return c.qps[q.Objects.Ours.Number] })
}

func (c *cards) cq(q *oracle.CQ) oracle.Both[*cq] {
	return oracle.Each(c.both, func(c *card) *cq { return c.cqs[q.Objects.Ours.Number] })
}

func (c *cards) srq(q *oracle.SRQ) oracle.Both[*srq] {
	return oracle.Each(c.both, func(c *card) *srq { return c.srqs[q.Objects.Ours.Number] })
}

const (
	remoteAborted = 0x22
	pageFault     = 0x93 // the vendor's syndrome with it, if an SRQ's buffer is paged out
)

// syndromes are those that ConnectX reports, and one that it does not.
var syndromes = []byte{0x01, 0x02, 0x04, 0x05, 0x06, 0x10, 0x11, 0x12, 0x13, 0x14, 0x15, 0x16, remoteAborted, 0x7f}

func failure(opcode cqeOpcode, syndrome byte) oracle.Corner {
	return oracle.Corner(fmt.Sprintf("CQE %d/%#x", opcode, syndrome))
}

// full leaves room for the marker of a resize.
func (c *cards) full(q *oracle.CQ) bool {
	d := c.cq(q).Theirs
	return d.unpolled() >= d.entries()-2
}

// entry returns a random one of an opcode, or now and then a failure.
func (c *cards) entry(good, bad cqeOpcode) (e cqe, failed bool) {
	c.Fill(e[:])
	if failed = c.OneIn(16); !failed {
		e.setOpcode(good)
		return e, false
	}
	syndrome := oracle.Pick(c.Random, syndromes)
	e.setOpcode(bad)
	e.setSyndrome(syndrome, byte(c.Between(0, pageFault-1)))
	c.Tally.Note(failure(bad, syndrome))
	return e, true
}

func (c *cards) push(q *oracle.CQ, e oracle.Both[cqe]) {
	c.Plant(oracle.Completions, e.Ours[36:48]) // the immediate data and the length
	d := c.cq(q)
	d.Theirs.push(e.Theirs)
	d.Ours.push(e.Ours)
}

// some returns how many requests the device takes in a step.
func (c *cards) some() int { return c.Between(1, 2*maxBatch) }

func (c *cards) Execute(q *oracle.QP) {
	d := c.qp(q)
	for n := c.some(); n > 0 && len(c.unfetched[q]) > 0 && !c.full(q.SendCQ); n-- {
		// The rings are known to be alike.
		w, _ := d.Theirs.fetch()
		d.Ours.fetch()
		if blocks := uint16(len(d.Ours.sendRing) / blockSize); (d.Ours.fetched-1)%blocks < w.counter%blocks {
			c.Tally.Note(wrappedWQE)
		}
		length := c.unfetched[q][0]
		c.unfetched[q] = c.unfetched[q][1:]
		e, failed := c.entry(cqeSent, cqeSendFailed)
		if w.signalled || failed {
			e.setLength(length)
			both := oracle.Both[cqe]{Theirs: e, Ours: e}
			c.both.Theirs.sent(&both.Theirs, d.Theirs, w)
			c.both.Ours.sent(&both.Ours, d.Ours, w)
			c.push(q.SendCQ, both)
		}
	}
}

// arrival returns the entry of a message that the QP's type can receive.
func (c *cards) arrival(q *oracle.QP) oracle.Both[cqe] {
	opcodes := []cqeOpcode{cqeSend, cqeSendImm, cqeWriteImm, cqeSendInvalid}
	switch q.Type {
	case uverbs.RawPacket:
		opcodes = opcodes[:1]
	case uverbs.UD:
		opcodes = opcodes[:2]
	default:
	}
	e, _ := c.entry(oracle.Pick(c.Random, opcodes), cqeReceiveFailed)
	e.setLength(c.Uint32() >> 1)
	return oracle.Both[cqe]{Theirs: e, Ours: e}
}

func (c *cards) Deliver(q *oracle.QP) {
	if q.SRQ != nil {
		c.deliverShared(q)
		return
	}
	d := c.qp(q)
	for n := c.some(); n > 0 && d.Theirs.received != d.Theirs.recvCounter() && !c.full(q.RecvCQ); n-- {
		e := c.arrival(q)
		c.both.Theirs.received(&e.Theirs, d.Theirs)
		c.both.Ours.received(&e.Ours, d.Ours)
		c.push(q.RecvCQ, e)
	}
}

func (c *cards) deliverShared(q *oracle.QP) {
	d, s, taken := c.qp(q), c.srq(q.SRQ), c.taken[q.SRQ]
	for n := c.some(); n > 0 && s.Theirs.taken != s.Theirs.counter(); n-- {
		taken = append(taken, oracle.Each(s, (*srq).take))
	}
	for n := c.some(); n > 0 && len(taken) > 0 && !c.full(q.RecvCQ); n-- {
		i, e := c.IntN(len(taken)), c.arrival(q)
		if c.OneIn(64) {
			c.Tally.Note(pagedOutReceive)
			e.Theirs.setOpcode(cqeReceiveFailed)
			e.Theirs.setSyndrome(remoteAborted, pageFault)
			e.Ours = e.Theirs
		}
		xrc := q.Type == uverbs.XRCRecv
		c.both.Theirs.shared(&e.Theirs, d.Theirs, s.Theirs, taken[i].Theirs, xrc)
		c.both.Ours.shared(&e.Ours, d.Ours, s.Ours, taken[i].Ours, xrc)
		c.push(q.RecvCQ, e)
		taken = slices.Delete(taken, i, i+1)
	}
	c.taken[q.SRQ] = taken
}

// Disturb resizes a CQ or resets the QP.
func (c *cards) Disturb(q *oracle.QP) error {
	if c.OneIn(3) {
		resized := oracle.Pick(c.Random, c.CQs)
		return c.Resize(resized, c.cq(resized).Theirs.unpolled()+c.Between(3, 100))
	}
	// libmlx5 carries a fence over a reset, where it orders nothing.
	if c.noResets || !q.CanSend() || c.owesFence[q] {
		return nil
	}
	err := c.Reset(q)
	d := c.qp(q)
	d.Theirs.fetched, d.Theirs.received = 0, 0
	d.Ours.fetched, d.Ours.received = 0, 0
	delete(c.unfetched, q)
	return errors.Join(err, c.compareDoorbells(d, 0))
}
