package oracle

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
)

// A Place is something that is compared. Each difference starts with its name.
type Place string

// The places that most devices have. A provider may name more.
const (
	Payloads    Place = "driver payload"
	SendRings   Place = "send ring"
	RecvRings   Place = "receive ring"
	SharedRings Place = "SRQ ring"
	Doorbells   Place = "doorbell register"
	Completions Place = "completions"
)

// A fault flips a bit of ours in a place, once in so many comparisons.
type fault struct {
	place  Place
	rarity int
}

// Plant flips a bit of ours if the program has a fault in that place. Compare does that by itself.
// For [Completions], the cards call it with the fields of an entry that polling reports.
func (t *Twin) Plant(p Place, ours []byte) {
	if t.fault.place == p && len(ours) > 0 && t.OneIn(t.fault.rarity) {
		ours[t.IntN(len(ours))] ^= 1 << t.IntN(8)
	}
}

// Compare describes the first difference, if there is one.
func (t *Twin) Compare(p Place, theirs, ours []byte) error {
	const shown = 64
	t.Plant(p, ours)
	if bytes.Equal(theirs, ours) {
		return nil
	}
	if len(theirs) != len(ours) {
		return fmt.Errorf("%s: %s has %d bytes, and we have %d", p, t.Library, len(theirs), len(ours))
	}
	at := 0
	for theirs[at] == ours[at] {
		at++
	}
	start := at &^ (shown - 1)
	end := min(start+shown, len(ours))
	return fmt.Errorf("%s: byte %#x differs; from %#x:\n%-10s % x\n%-10s % x",
		p, at, start, t.Library, theirs[start:end], "ours", ours[start:end])
}

// Forgive is the mask for a ring that was filled with poison before a post: where the C library left
// the poison in place, we may write zero.
func Forgive(theirs, ours []byte, poison byte) {
	for i, b := range theirs {
		if b == poison && ours[i] == 0 {
			ours[i] = poison
		}
	}
}

// MaskAddresses keeps of the 8-byte fields at the offsets only whether they are null.
func MaskAddresses(payload []byte, offsets ...int) {
	for _, at := range offsets {
		pretend.Encode(payload[at:], min(pretend.Decode[uint64](payload[at:]), 1))
	}
}

// takePayloads empties a context's log, and returns what is compared of it.
func (t *Twin) takePayloads(c *pretend.Context) (records []pretend.Record) {
	for _, r := range c.Log {
		if len(r.In) == 0 {
			continue
		}
		if r.In = t.cards.MaskPayload(r); r.In != nil {
			records = append(records, r)
		}
	}
	c.Log = nil
	return records
}

// comparePayloads takes all that were sent since it last ran.
func (t *Twin) comparePayloads() error {
	logs := Each(t.Contexts, t.takePayloads)
	theirs, ours := logs.Theirs, logs.Ours
	if !slices.EqualFunc(theirs, ours, func(a, b pretend.Record) bool { return a.Verb == b.Verb }) {
		return fmt.Errorf("%s: the commands differ:\n%-10s %v\n%-10s %v", Payloads, t.Library, theirs, "ours", ours)
	}
	var errs []error
	for i := range theirs {
		if err := t.Compare(Payloads, theirs[i].In, ours[i].In); err != nil {
			errs = append(errs, fmt.Errorf("%w\nin %s of %+v", err, theirs[i].Verb, theirs[i].Object))
		}
	}
	return errors.Join(errs...)
}
