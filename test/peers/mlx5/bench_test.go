package mlx5

import (
	"testing"

	"github.com/goverbs/goverbs/test/peers/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

var provider = rig.Provider{
	Device: infiniBand.device(), Operations: rig.Operations, MaxInline: 64,
	Type: uverbs.RC, Listed: reliable, Built: reliable, PollsLazily: true,
}

func BenchmarkMlx5(b *testing.B) { provider.Benchmark(b) }

func TestTimedLoopsDoTheSameWork(t *testing.T) { provider.Test(t) }
