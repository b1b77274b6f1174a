package oracle

import (
	"math/rand/v2"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
)

// Random is the seeded source of a program's choices.
type Random struct{ *rand.Rand }

// Between includes both bounds.
func (r Random) Between(least, most int) int { return least + r.IntN(most-least+1) }

// OneIn is true once in n times.
func (r Random) OneIn(n int) bool { return r.IntN(n) == 0 }

// Fill makes b random.
func (r Random) Fill(b []byte) {
	var word uint64
	for i := range b {
		if i%8 == 0 {
			word = r.Uint64()
		}
		b[i], word = byte(word), word>>8
	}
}

func (r Random) within(bounds Range) int { return r.Between(bounds.Least, bounds.Most) }
func (r Random) byte() byte              { return byte(r.Uint32()) }

// Pick returns one of from.
func Pick[T any](r Random, from []T) T { return from[r.IntN(len(from))] }

// Section returns a random range of registered memory.
func (t *Twin) Section(size int) verbs.SGE {
	return Pick(t.Random, t.regions).Theirs.SGE(t.Between(0, RegionSize-size), size)
}

// sections splits a random length over at most limit ranges. Short messages and single ranges, which have
// paths of their own, come often.
func (t *Twin) sections(length Range, limit int, allowEmpty bool) []verbs.SGE {
	const short = 80
	if t.OneIn(2) {
		length.Most = min(length.Most, short)
	}
	if t.OneIn(2) {
		limit = 1
	}
	var sges []verbs.SGE
	for left, n := t.within(length), t.Between(1, limit); n > 0 && left > 0; n-- {
		size := left
		switch {
		case n == 1:
		case allowEmpty && t.OneIn(8):
			size = 0
		default:
			size = t.Between(1, max(left/t.Between(1, 8), 1))
		}
		sges, left = append(sges, t.Section(size)), left-size
	}
	return sges
}
