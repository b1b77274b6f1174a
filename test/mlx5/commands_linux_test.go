//go:build integration

package mlx5

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// A card takes some hundred microseconds for each command, one at a time.
func TestAConnectedQPCostsFewCommands(t *testing.T) {
	const most = 8
	h, _ := open(t)
	cq := h.CQ(uverbs.CQConfig{Depth: 1 << 15})
	// The count includes the driver's own commands, as when it fills its cache of keys after booting.
	var count uint32
	rig.Until(t, "the driver to rest", func() bool {
		count = stats(t).Commands
		time.Sleep(300 * time.Millisecond)
		return stats(t).Commands-count < 4
	})
	var costs []uint32
	for range 21 {
		count = stats(t).Commands
		qp := rig.Must(h.PD.CreateQP(uverbs.QPConfig{SendCQ: cq}))(t)
		require.NoError(t, qp.Connect(rig.Must(qp.Endpoint())(t), uverbs.ConnectOptions{}))
		costs = append(costs, stats(t).Commands-count)
	}
	slices.Sort(costs)
	t.Log("commands for each QP:", costs)
	assert.LessOrEqual(t, costs[len(costs)/2], uint32(most))
}

func TestOnlyAQPThatAsksScattersToItsCQEs(t *testing.T) {
	h, _ := open(t)
	for _, asks := range []bool{false, true} {
		before := stats(t).ScatteredToCQE
		loop(h, uverbs.QPConfig{ScatterToCQE: asks}, uverbs.ConnectOptions{}).Ping()
		assert.Equal(t, asks, stats(t).ScatteredToCQE > before)
	}
}
