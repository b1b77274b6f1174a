package allocs

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

var sink *[64]byte

func TestOneAllocationInManyRoundsCounts(t *testing.T) {
	calls := 0
	assert.Equal(t, 1, Count(30, func() {
		if calls++; calls%30 == 0 {
			sink = new([64]byte)
		}
	}))
	assert.Zero(t, Count(30, func() { sink[0]++ }))
}
