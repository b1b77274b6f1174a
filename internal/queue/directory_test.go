package queue

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDirectoryAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var d Directory[int]
	model := map[uint32]int{}
	for step := range 50_000 {
		number := random.Uint32N(40) << (random.UintN(3) * 6) // Many collide.
		want, known := model[number]
		if got := d.Find(number); known {
			require.Equal(t, &want, got)
		} else {
			require.Nil(t, got)
		}
		if known || random.IntN(3) == 0 {
			d.Remove(number)
			delete(model, number)
		} else {
			d.Add(number, step)
			model[number] = step
		}
	}
}
