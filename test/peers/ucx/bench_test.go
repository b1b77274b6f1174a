package ucx

import (
	"fmt"
	"testing"

	"github.com/goverbs/goverbs/test/peers/internal/rig"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/test/peers/mlx5"
	"github.com/goverbs/goverbs/uverbs"
)

func provider() rig.Provider {
	card, opcodes := mlx5.InfiniBandCard(), []verbs.Opcode{verbs.Write, verbs.Send}
	return rig.Provider{
		Device: card, Operations: []rig.Operation{rig.Write, rig.WriteInline, rig.PollSend}, MaxInline: 64,
		Type: uverbs.RC, Listed: opcodes, Built: opcodes, PollsLazily: true,
		Rivals: func(r *rig.Rig) []*rig.Contender { return []*rig.Contender{rival(r, card.Name)} },
	}
}

func BenchmarkUCX(b *testing.B) {
	fmt.Println("UCX", version)
	provider().Benchmark(b)
}

func TestTimedLoopsDoTheSameWork(t *testing.T) { provider().Test(t) }
