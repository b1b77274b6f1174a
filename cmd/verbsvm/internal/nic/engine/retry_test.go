package engine

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRNRDelays(t *testing.T) {
	for code, microseconds := range map[uint32]int64{0: 655360, 1: 10, 2: 20, 3: 30, 5: 60, 12: 640, 31: 491520} {
		assert.Equal(t, microseconds, rnrDelay(code).Microseconds())
	}
}
