package mrcache

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func randomSpan(rng *rand.Rand, space uintptr) span {
	start := uintptr(rng.UintN(uint(space)))
	return span{start, min(space, start+1+uintptr(rng.UintN(1<<rng.UintN(11))))}
}

func TestIndexAgainstScan(t *testing.T) {
	const space = 4096
	rng := rand.New(rand.NewPCG(3, 4))
	var x index[int]
	var members []*node[int]
	for id := 1; id < 5000; id++ {
		if len(members) > rng.IntN(80) {
			i := rng.IntN(len(members))
			x.remove(members[i])
			members = slices.Delete(members, i, i+1)
		} else {
			members = append(members, &node[int]{span: randomSpan(rng, space), owner: id})
			x.insert(members[len(members)-1])
		}

		s := randomSpan(rng, space)
		var overlapping, covering []int
		for _, n := range members {
			if max(n.start, s.start) < min(n.end, s.end) {
				overlapping = append(overlapping, n.owner)
			}
			if n.start <= s.start && s.end <= n.end {
				covering = append(covering, n.owner)
			}
		}
		require.ElementsMatch(t, overlapping, x.overlapping(s))
		var offered []int
		require.Zero(t, x.covering(s, func(id int) bool { offered = append(offered, id); return false }))
		require.ElementsMatch(t, covering, offered)
	}
	for _, n := range members {
		x.remove(n)
	}
	require.Zero(t, x)
}

func TestSpanSetAgainstBitmap(t *testing.T) {
	const space = 256
	rng := rand.New(rand.NewPCG(5, 6))
	var set spanSet
	var want [space]bool
	for range 5000 {
		s, in := randomSpan(rng, space), rng.IntN(2) == 0
		if in {
			set.add(s)
		} else {
			set.remove(s)
		}
		for a := s.start; a < s.end; a++ {
			want[a] = in
		}
		var got [space]bool
		for i, m := range set {
			require.True(t, m.start < m.end && (i == 0 || set[i-1].end < m.start), "%v", set)
			for a := m.start; a < m.end; a++ {
				got[a] = true
			}
		}
		require.Equal(t, want, got)
		q := randomSpan(rng, space)
		require.Equal(t, slices.Contains(want[q.start:q.end], true), len(set.overlapping(q)) > 0)
	}
}
