package mlx5

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/goverbs/goverbs/test/peers/internal/oracle"
	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

const (
	cqRings oracle.Place = "CQ ring"
	records oracle.Place = "doorbell record"
)

// BeforeSends fills the free part of both send rings with a new byte, so that a
// field that one library leaves unwritten cannot be right by chance.
func (c *cards) BeforeSends(q *oracle.QP) {
	d := c.qp(q)
	c.start, c.poison = d.Theirs.sendCounter(), byte(c.Between(1, 255))
	block := bytes.Repeat([]byte{c.poison}, blockSize)
	end := d.Theirs.fetched + uint16(len(d.Theirs.sendRing)/blockSize)
	for n := c.start; n != end; n++ {
		copy(d.Theirs.block(n), block)
		copy(d.Ours.block(n), block)
	}
}

func (c *cards) CompareSends(q *oracle.QP, posted []oracle.Request) error {
	for _, r := range posted {
		c.unfetched[q] = append(c.unfetched[q], r.Length())
		c.owesFence[q] = r.Opcode == verbs.Bind || r.Opcode == verbs.Invalidate
	}
	d := c.qp(q)
	end := d.Theirs.sendCounter()
	for n := c.start; n != end; n++ {
		oracle.Forgive(d.Theirs.block(n), d.Ours.block(n), c.poison)
	}
	if end < c.start {
		c.Tally.Note(wrappedSendCounter)
	}
	return errors.Join(c.Compare(oracle.SendRings, d.Theirs.sendRing, d.Ours.sendRing), c.compareDoorbells(d, c.poison))
}

func (c *cards) compareDoorbells(d oracle.Both[*qp], poison byte) error {
	return errors.Join(c.Compare(records, d.Theirs.record, d.Ours.record), c.compareUARs(poison))
}

// compareUARs also clears the pages, so that each comparison sees one doorbell.
func (c *cards) compareUARs(poison byte) error {
	const firstRegister, doorbellSize = 0x800, 8
	theirs, ours := c.both.Theirs.uars, c.both.Ours.uars
	if len(theirs) < len(ours) {
		return fmt.Errorf("%s: libmlx5 has %d pages, and we have %d", oracle.Doorbells, len(theirs), len(ours))
	}
	for i := range ours {
		if !bytes.Equal(theirs[i], ours[i]) {
			oracle.Forgive(theirs[i], ours[i], poison)
		}
		if err := c.Compare(oracle.Doorbells, theirs[i], ours[i]); err != nil {
			return err
		}
		if be.Uint64(theirs[i][firstRegister+doorbellSize:]) != 0 {
			c.Tally.Note(blueFlame)
		}
		clear(theirs[i])
		clear(ours[i])
	}
	return nil
}

func (c *cards) CompareReceives(q *oracle.QP) error {
	if q.SRQ != nil {
		return c.compareShared(q.SRQ)
	}
	d := c.qp(q)
	if d.Theirs.recvCounter() < d.Theirs.received {
		c.Tally.Note(wrappedRecvCounter)
	}
	return errors.Join(
		c.Compare(oracle.RecvRings, d.Theirs.recvRing, d.Ours.recvRing),
		c.Compare(records, d.Theirs.record, d.Ours.record))
}

// compareShared compares the whole ring if libmlx5 links it as we do. Otherwise it compares the receives
// that the device holds, and those that it will find along the links.
func (c *cards) compareShared(q *oracle.SRQ) error {
	d := c.srq(q)
	if d.Theirs.counter() < d.Theirs.taken {
		c.Tally.Note(wrappedSharedCounter)
	}
	if err := c.Compare(records, d.Theirs.record, d.Ours.record); err != nil {
		return err
	}
	theirs, ours := d.Theirs.ring, d.Ours.ring
	if !c.exactSRQs {
		theirs, ours = d.Theirs.linked(), d.Ours.linked()
		for _, index := range c.taken[q] {
			theirs, ours = d.Theirs.appendUnlinked(theirs, index.Theirs), d.Ours.appendUnlinked(ours, index.Ours)
		}
	}
	if !bytes.Equal(theirs, ours) {
		forgiveTails(theirs, ours, d.Theirs.stride)
	}
	return c.Compare(oracle.SharedRings, theirs, ours)
}

// linked returns the entries that are posted and not yet taken, in the order of their links.
func (s *srq) linked() (entries []byte) {
	for walk := *s; walk.taken != walk.counter(); {
		entries = s.appendUnlinked(entries, walk.take())
	}
	return entries
}

// appendUnlinked adds an entry to entries, without its link.
func (s *srq) appendUnlinked(entries []byte, index uint16) []byte {
	entries = append(entries, s.entry(index)...)
	be.PutUint16(entries[len(entries)-s.stride+linkOffset:], 0)
	return entries
}

// forgiveTails masks the segments behind the end of each receive's list. After
// a page fault both libraries copy the receive, and we copy those too.
func forgiveTails(theirs, ours []byte, stride int) {
	const endKey = 0x100
	for start := 0; start < len(theirs); start += stride {
		end := start + stride
		for at := start + segmentSize; at < end; at += segmentSize {
			if be.Uint32(theirs[at+4:]) == endKey {
				copy(ours[at+segmentSize:end], theirs[at+segmentSize:end])
				break
			}
		}
	}
}

// CompareCQ includes the SRQs, which polling may change. A ring is compared while the device has not written it.
func (c *cards) CompareCQ(q *oracle.CQ, armed bool) error {
	d := c.cq(q)
	err := c.Compare(records, d.Theirs.record, d.Ours.record)
	if d.Theirs.produced == 0 {
		err = errors.Join(err, c.Compare(cqRings, d.Theirs.ring, d.Ours.ring))
	}
	if armed {
		err = errors.Join(err, c.compareUARs(0))
	}
	for _, s := range c.SRQs {
		err = errors.Join(err, c.compareShared(s))
	}
	return err
}

// MaskCompletion clears what libmlx5 reports from fields that hold something else.
func (c *cards) MaskCompletion(q *oracle.QP, theirs, ours *verbs.Completion) {
	if theirs.HasImm || theirs.HasInvalidated || q.Type == uverbs.RawPacket {
		theirs.PKeyIndex = 0
	}
	if q.Type == uverbs.RawPacket {
		theirs.SourceQP = 0
	}
	if c.Device.Link == pretend.Ethernet { // where it reads InfiniBand's fields all the same
		theirs.SourceLID, theirs.PathBits, theirs.SL = 0, 0, ours.SL
	}
	theirs.HasGRH = theirs.HasGRH && q.Type == uverbs.UD
}

func (c *cards) MaskPayload(r pretend.Record) []byte {
	const ring, record, userIndex, rawSendRing = 0, 8, 32, 40
	switch r.Verb {
	case pretend.ResizeCQ:
		oracle.MaskAddresses(r.In, ring)
	case pretend.CreateCQ, pretend.CreateSRQ:
		oracle.MaskAddresses(r.In, ring, record)
	case pretend.CreateQP:
		oracle.MaskAddresses(r.In, ring, record)
		switch verbs.QPType(r.Object.QP.Type) {
		case verbs.RawPacket:
			oracle.MaskAddresses(r.In, rawSendRing)
		case verbs.XRCRecv: // has no ring, and no completion or doorbell of its own
			clear(r.In[ring:record])
			clear(r.In[userIndex:rawSendRing])
		default:
		}
	default:
	}
	return r.In
}
