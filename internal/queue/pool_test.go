package queue

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
)

func TestPoolGivesEachRequestBackOnce(t *testing.T) {
	for _, depth := range []int{1, 5, 8} {
		var p Pool
		p.Init(depth)
		random, flying := rand.New(rand.NewPCG(1, uint64(depth))), map[uint16]uint64{}
		for id := range uint64(20_000) {
			if p.Next() < p.Limit() && random.IntN(3) > 0 {
				index := p.Add(id, driver.OpSend, 1)
				require.NotContains(t, flying, index)
				if random.IntN(5) == 0 {
					p.Rollback()
					require.False(t, p.Holds(index))
					continue
				}
				p.Publish()
				flying[index] = id
			}
			index := uint16(random.IntN(2 * depth))
			want, held := flying[index]
			if require.Equal(t, held, p.Holds(index)); held {
				require.Equal(t, want, p.At(index).ID)
				p.Retire(index)
				delete(flying, index)
			}
			require.Len(t, flying, p.Outstanding())
			require.EqualValues(t, depth-len(flying), p.Limit()-p.Next())
		}
	}
}
