package uverbs

import (
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFreshIOVAsNeverOverlapAndKeepOffsets(t *testing.T) {
	random, space := rand.New(rand.NewPCG(1, 2)), iovaSpace{next: freshIOVAStart + 12345}
	page, end := uint64(os.Getpagesize()), uint64(freshIOVAStart)
	for range 10_000 {
		start, length := random.Uint64N(1<<47), 1+random.Uint64N(1<<random.IntN(36))
		iova := space.take(start, length)
		require.GreaterOrEqual(t, iova, end)
		require.Less(t, iova-end, max(length, page)+12345, "addresses are not wasted")
		require.Equal(t, start%page, iova%page)
		for _, hugePage := range []uint64{2 << 20, 512 << 20, 1 << 30} {
			if length >= hugePage {
				require.Equal(t, start%hugePage, iova%hugePage)
			}
		}
		end = iova + length
	}
}

func TestFreshIOVAsStartOverWithinTheirRange(t *testing.T) {
	const length = 1 << 20
	space := iovaSpace{next: freshIOVAEnd - length}
	require.Equal(t, uint64(freshIOVAEnd-length), space.take(0, length))
	require.Equal(t, uint64(freshIOVAStart+8), space.take(8, length))
}

// Two spaces stand for a process and its successor.
func TestFreshIOVAsStartAtRandom(t *testing.T) {
	first, second := newIOVASpace().take(0, 1), newIOVASpace().take(0, 1)
	require.NotEqual(t, first, second)
	require.GreaterOrEqual(t, min(first, second), uint64(freshIOVAStart))
}
