package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/uverbs"
)

func TestCounters(t *testing.T) {
	variable := counters(func(string) ([]uverbs.Counter, error) {
		return []uverbs.Counter{{Device: "mlx5_0", Port: 1, Group: uverbs.HardwareCounters, Name: "out_of_buffer",
			Value: 3}}, nil
	})
	assert.JSONEq(t, `{"mlx5_0/1/hw/out_of_buffer": 3}`, variable.String())

	variable = counters(func(string) ([]uverbs.Counter, error) { return nil, uverbs.ErrNoDevice })
	assert.JSONEq(t, `{"error": "no RDMA device"}`, variable.String())
}
