package mlx5

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
)

// A place is something that is compared. Each difference starts with its name.
type place string

const (
	payloads    place = "driver payload"
	sendRings   place = "send ring"
	recvRings   place = "receive ring"
	sharedRings place = "SRQ ring"
	cqRings     place = "CQ ring"
	records     place = "doorbell record"
	registers   place = "UAR"
	completions place = "completions"
)

// plant flips a bit of ours if the scenario has a fault in that place.
func (t *twin) plant(p place, ours []byte) {
	if t.fault == p && len(ours) > 0 && t.oneIn(t.faultRarity) {
		ours[t.rng.IntN(len(ours))] ^= 1 << t.rng.IntN(8)
	}
}

func (t *twin) compare(p place, theirs, ours []byte) error {
	t.plant(p, ours)
	if bytes.Equal(theirs, ours) {
		return nil
	}
	if len(theirs) != len(ours) {
		return fmt.Errorf("%s: libmlx5 has %d bytes, and we have %d", p, len(theirs), len(ours))
	}
	at := 0
	for theirs[at] == ours[at] {
		at++
	}
	start := at &^ (blockSize - 1)
	end := min(start+blockSize, len(ours))
	return fmt.Errorf("%s: byte %#x differs; from %#x:\nlibmlx5 % x\nours    % x", p, at, start, theirs[start:end], ours[start:end])
}

// forgive applies the one mask of a WQE: where libmlx5 left the poison in
// place, we may write zero.
func forgive(theirs, ours []byte, poison byte) {
	for i, b := range theirs {
		if b == poison && ours[i] == 0 {
			ours[i] = poison
		}
	}
}

// poison fills the free part of both send rings with a new byte, so that a
// field that one library leaves unwritten cannot be right by chance.
func (t *twin) poison(q *twinQP) byte {
	poison := byte(t.between(1, 255))
	block := bytes.Repeat([]byte{poison}, blockSize)
	d := q.device
	end := d.theirs.fetched + uint16(len(d.theirs.sendRing)/blockSize)
	for n := d.theirs.sendCounter(); n != end; n++ {
		copy(d.theirs.block(n), block)
		copy(d.ours.block(n), block)
	}
	return poison
}

// compareSends follows a post that began at the block start.
func (t *twin) compareSends(q *twinQP, start uint16, poison byte) error {
	d := q.device
	end := d.theirs.sendCounter()
	for n := start; n != end; n++ {
		forgive(d.theirs.block(n), d.ours.block(n), poison)
	}
	if end < start {
		t.tally.note(wrappedSendCounter)
	}
	return errors.Join(t.compare(sendRings, d.theirs.sendRing, d.ours.sendRing), t.compareDoorbells(q, poison))
}

func (t *twin) compareDoorbells(q *twinQP, poison byte) error {
	return errors.Join(t.compare(records, q.device.theirs.record, q.device.ours.record), t.compareUARs(poison))
}

// compareUARs also clears the pages, so that each comparison sees one doorbell.
func (t *twin) compareUARs(poison byte) error {
	const firstRegister, doorbellSize = 0x800, 8
	theirs, ours := t.cards.theirs.uars, t.cards.ours.uars
	if len(theirs) < len(ours) {
		return fmt.Errorf("%s: libmlx5 has %d pages, and we have %d", registers, len(theirs), len(ours))
	}
	for i := range ours {
		if !bytes.Equal(theirs[i], ours[i]) {
			forgive(theirs[i], ours[i], poison)
		}
		if err := t.compare(registers, theirs[i], ours[i]); err != nil {
			return err
		}
		if be.Uint64(theirs[i][firstRegister+doorbellSize:]) != 0 {
			t.tally.note(blueFlame)
		}
		clear(theirs[i])
		clear(ours[i])
	}
	return nil
}

func (t *twin) compareReceives(q *twinQP) error {
	if q.srq != nil {
		return t.compareShared(q.srq)
	}
	d := q.device
	if d.theirs.recvCounter() < d.theirs.received {
		t.tally.note(wrappedRecvCounter)
	}
	return errors.Join(t.compare(recvRings, d.theirs.recvRing, d.ours.recvRing), t.compare(records, d.theirs.record, d.ours.record))
}

func (t *twin) compareShared(s *twinSRQ) error {
	d := s.device
	if d.theirs.counter() < d.theirs.taken {
		t.tally.note(wrappedSharedCounter)
	}
	if !bytes.Equal(d.theirs.ring, d.ours.ring) {
		forgiveTails(d)
	}
	return errors.Join(t.compare(sharedRings, d.theirs.ring, d.ours.ring), t.compare(records, d.theirs.record, d.ours.record))
}

// forgiveTails masks the segments behind the end of each receive's list. After
// a page fault both libraries copy the receive, and we copy those too.
func forgiveTails(d both[*srq]) {
	const endKey = 0x100
	for start := 0; start < len(d.theirs.ring); start += d.theirs.stride {
		end := start + d.theirs.stride
		for at := start + segmentSize; at < end; at += segmentSize {
			if be.Uint32(d.theirs.ring[at+4:]) == endKey {
				copy(d.ours.ring[at+segmentSize:end], d.theirs.ring[at+segmentSize:end])
				break
			}
		}
	}
}

// compareCQ includes the SRQs, whose lists polling changes.
func (t *twin) compareCQ(q *twinCQ) error {
	err := t.compare(records, q.device.theirs.record, q.device.ours.record)
	for _, s := range t.srqs {
		err = errors.Join(err, t.compareShared(s))
	}
	return err
}

// addresses lists the offsets at which the payloads hold one.
var addresses = map[pretend.Verb][]int{
	pretend.CreateCQ: {0, 8}, pretend.ResizeCQ: {0}, pretend.CreateSRQ: {0, 8}, pretend.CreateQP: {0, 8},
}

// masked returns a payload with each address that is not null made one.
func masked(r pretend.Record) []byte {
	const userIndex, rawSendRing = 32, 40
	in, offsets := bytes.Clone(r.In), addresses[r.Verb]
	if r.Verb == pretend.CreateQP {
		switch verbs.QPType(r.Object.QP.Type) {
		case verbs.RawPacket:
			offsets = append(slices.Clone(offsets), rawSendRing)
		case verbs.XRCRecv: // has no ring, and no completion or doorbell of its own
			clear(in[:8])
			clear(in[userIndex:rawSendRing])
		default:
		}
	}
	for _, at := range offsets {
		be.PutUint64(in[at:], min(be.Uint64(in[at:]), 1))
	}
	return in
}

// comparePayloads takes all that were sent since it last ran.
func (t *twin) comparePayloads() error {
	take := func(c *card) []pretend.Record {
		log := c.context.Log
		c.context.Log = nil
		return slices.DeleteFunc(log, func(r pretend.Record) bool { return len(r.In) == 0 })
	}
	theirs, ours := take(t.cards.theirs), take(t.cards.ours)
	if !slices.EqualFunc(theirs, ours, func(a, b pretend.Record) bool { return a.Verb == b.Verb }) {
		return fmt.Errorf("%s: the commands differ:\nlibmlx5 %v\nours    %v", payloads, theirs, ours)
	}
	var errs []error
	for i := range theirs {
		if err := t.compare(payloads, masked(theirs[i]), masked(ours[i])); err != nil {
			errs = append(errs, fmt.Errorf("%w\nin %s of %+v", err, theirs[i].Verb, theirs[i].Object))
		}
	}
	return errors.Join(errs...)
}
