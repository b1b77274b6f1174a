package vm

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/internal/debian"
)

func TestOneBadRunDoesNotCondemnKVM(t *testing.T) {
	g := guest{Config: &Config{Append: "init=/none", MemoryMiB: 1 << 30},
		kernel: &Kernel{Archive: debian.Archive{Suite: debian.Bookworm}}}
	trial, shared := g.kvmTrial("host")
	assert.Empty(t, trial.Append)
	assert.Equal(t, Default().MemoryMiB, trial.MemoryMiB)

	g.kernel = &Kernel{image: "/boot/broken"}
	_, own := g.kvmTrial("host")
	assert.NotEqual(t, shared, own)
}
