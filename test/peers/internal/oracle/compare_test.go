package oracle

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMaskForgivesOnlyZerosOverUnwrittenBytes(t *testing.T) {
	const poison = 0xee
	ours := []byte{0, 1, poison, 0}
	Forgive([]byte{poison, poison, 0, 7}, ours, poison)
	assert.Equal(t, []byte{poison, 1, poison, 0}, ours)
}
