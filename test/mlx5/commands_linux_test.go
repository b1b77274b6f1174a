//go:build integration

package mlx5

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// A card takes some hundred microseconds for each command, one at a time.
func TestAConnectedQPCostsFewCommands(t *testing.T) {
	const qps, most = 8, 8
	h, _ := open(t)
	cq := h.CQ(uverbs.CQConfig{Depth: 4096})
	connect := func() {
		for range qps {
			qp := rig.Must(h.PD.CreateQP(uverbs.QPConfig{SendCQ: cq}))(t)
			require.NoError(t, qp.Connect(rig.Must(qp.Endpoint())(t), uverbs.ConnectOptions{}))
		}
	}
	connect() // The first QPs allocate doorbell pages.
	connect()
	before := stats(t).Commands
	connect()
	each := float64(stats(t).Commands-before) / qps
	t.Log(each, "commands for each QP")
	assert.LessOrEqual(t, each, float64(most))
}

func TestOnlyAQPThatAsksScattersToItsCQEs(t *testing.T) {
	h, _ := open(t)
	for _, asks := range []bool{false, true} {
		before := stats(t).ScatteredToCQE
		loop(h, uverbs.QPConfig{ScatterToCQE: asks}, uverbs.ConnectOptions{}).Ping()
		assert.Equal(t, asks, stats(t).ScatteredToCQE > before)
	}
}
