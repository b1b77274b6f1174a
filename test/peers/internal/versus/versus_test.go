package versus

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRatioIgnoresSlowSpellsAndInterruptions(t *testing.T) {
	ours := series{full: []float64{150, 350, 9000, 150, 150}, empty: []float64{50, 50, 50, 700, 50}}
	theirs := series{full: []float64{300, 700, 300, 9000, 300}, empty: []float64{100, 100, 100, 100, 100}}
	assert.InDelta(t, 10, median(ours.costs(10)), 1e-9)
	assert.InDelta(t, 0.5, ratio(ours.costs(10), theirs.costs(10)), 1e-9)
}

var sink []byte

func TestOneAllocationInASampleShows(t *testing.T) {
	allocate := func(int) { sink = make([]byte, 64) }
	count, _ := Side{Run: allocate}.Allocations(256)
	assert.Positive(t, count)
	count, _ = Side{Run: func(int) {}, Before: allocate, After: allocate}.Allocations(256)
	assert.Zero(t, count)
}

func TestSummaryHasTheGeometricMeanAndTheWorst(t *testing.T) {
	var s Summary
	s.Add("fast", 0.125)
	s.Add("slow", 2)
	assert.Equal(t, "2 cases, 1 above 1; geometric mean 0.500; worst 2.000, in slow", s.String())
}
