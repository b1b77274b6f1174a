package efa

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/goverbs/goverbs/test/peers/internal/oracle"
	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

const cqDoorbells oracle.Place = "CQ doorbell"

// cards complete requests in any order. Each library gets back the request id that it chose.
type cards struct {
	oracle.Plain
	*oracle.Twin
	both     oracle.Both[*card]
	statuses []uint8
	writes   bool                                  // libefa knows RDMA writes
	held     map[*cardQueue][]oracle.Both[fetched] // by libefa's queue
}

func newCards(t *oracle.Twin) oracle.Cards {
	return &cards{
		Twin: t, both: oracle.Drivers[*card](t), statuses: statuses(t.TB),
		writes: verbs.Release(t.TB) >= firstWithWrites, held: map[*cardQueue][]oracle.Both[fetched]{},
	}
}

// statuses returns the device's error codes that libefa knows, and one that it does not.
func statuses(tb testing.TB) []uint8 {
	const knowsAll = 65
	codes := []uint8{1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 200}
	if verbs.Release(tb) >= knowsAll {
		codes = append(codes, 7, 14, 15)
	}
	return codes
}

func failure(status uint8) oracle.Corner { return oracle.Corner(fmt.Sprint("status ", status)) }

func (c *cards) Plan(q *oracle.QP, theirs *verbs.QPConfig) {
	if q.Type == uverbs.SRD {
		asSRD(c.Devices.Theirs, theirs)
	}
}

// Amend marks a send without buffers as inline, which is how we write one.
func (c *cards) Amend(_ *oracle.QP, batch []oracle.Request) {
	for i := range batch {
		if len(batch[i].SGEs) == 0 {
			batch[i].Flags |= verbs.Inline
		}
	}
}

func (c *cards) sendQueues(q *oracle.QP) oracle.Both[*cardQueue] {
	return oracle.Each(c.both, func(c *card) *cardQueue { return &c.qp(q.Objects.Ours).send })
}

func (c *cards) recvQueues(q *oracle.QP) oracle.Both[*cardQueue] {
	return oracle.Each(c.both, func(c *card) *cardQueue { return &c.qp(q.Objects.Ours).recv })
}

func (c *cards) CompareSends(q *oracle.QP, _ []oracle.Request) error {
	return c.compareQueues(oracle.SendRings, c.sendQueues(q), wrappedSendCounter)
}

func (c *cards) CompareReceives(q *oracle.QP) error {
	return c.compareQueues(oracle.RecvRings, c.recvQueues(q), wrappedRecvCounter)
}

// compareQueues also fetches what was posted.
func (c *cards) compareQueues(ring oracle.Place, d oracle.Both[*cardQueue], wrapped oracle.Corner) error {
	rings := oracle.Each(d, (*cardQueue).withoutRequestIDs)
	err := errors.Join(c.Compare(ring, rings.Theirs, rings.Ours),
		c.Compare(oracle.Doorbells, d.Theirs.doorbell, d.Ours.doorbell))
	if err != nil {
		return err
	}
	if le.Uint16(d.Theirs.doorbell) < uint16(d.Theirs.fetched) {
		c.Tally.Note(wrapped)
	}
	requests := oracle.Each(d, (*cardQueue).fetch)
	for i, theirs := range requests.Theirs {
		c.held[d.Theirs] = append(c.held[d.Theirs], oracle.Both[fetched]{Theirs: theirs, Ours: requests.Ours[i]})
	}
	return nil
}

// withoutRequestIDs copies the ring. An id is the library's to choose, and libefa puts a generation in it.
func (q *cardQueue) withoutRequestIDs() []byte {
	ring := bytes.Clone(q.ring)
	for descriptor := range slices.Chunk(ring, q.descriptorSize()) {
		if q.starts(descriptor) {
			clear(q.requestID(descriptor))
		}
	}
	return ring
}

func (c *cards) CompareCQ(q *oracle.CQ, _ bool) error {
	i := slices.Index(c.CQs, q)
	return c.Compare(cqDoorbells, c.both.Theirs.cqs[i].doorbell, c.both.Ours.cqs[i].doorbell)
}

func (c *cards) Execute(q *oracle.QP) { c.finish(q, c.sendQueues(q)) }
func (c *cards) Deliver(q *oracle.QP) { c.finish(q, c.recvQueues(q)) }

func (c *cards) finish(q *oracle.QP, d oracle.Both[*cardQueue]) {
	held := c.held[d.Theirs]
	c.Shuffle(len(held), func(i, j int) { held[i], held[j] = held[j], held[i] })
	n := c.Between(0, len(held))
	for _, request := range held[:n] {
		o := outcome{operation: request.Theirs.operation}
		if d.Theirs.kind == recvQueue {
			o = c.arrival(q)
		}
		if c.OneIn(8) {
			o.status = oracle.Pick(c.Random, c.statuses)
			c.Tally.Note(failure(o.status))
		}
		d.Theirs.complete(request.Theirs.id, o)
		c.Plant(oracle.Completions, d.Ours.complete(request.Ours.id, o)[lengthOffset:shortEntrySize])
	}
	c.held[d.Theirs] = held[n:]
}

// arrival describes a message that the QP can receive.
func (c *cards) arrival(q *oracle.QP) outcome {
	o := outcome{
		length: uint32(c.IntN(1 << 16)), ah: uint16(c.Uint32()), sourceQP: uint16(c.Uint32()),
		hasImm: c.OneIn(2), imm: c.Uint32(),
	}
	if c.writes && q.Type == uverbs.SRD && o.hasImm && c.OneIn(2) {
		o.operation, o.length = operationWrite, uint32(c.IntN(maxRDMA))
	}
	return o
}

// MaskCompletion allows for libefa calling a read a send.
func (c *cards) MaskCompletion(_ *oracle.QP, _, ours *verbs.Completion) {
	if ours.Op == verbs.CompletedRead {
		ours.Op = verbs.CompletedSend
	}
}

// MaskPayload drops trailing zeros. The kernel takes a shorter payload, as of an old libefa, as if it had them.
func (c *cards) MaskPayload(r pretend.Record) []byte {
	return append([]byte{}, bytes.TrimRight(r.In, "\x00")...)
}
