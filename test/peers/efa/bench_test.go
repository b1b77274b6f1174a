package efa

import (
	"testing"

	"github.com/goverbs/goverbs/test/peers/internal/rig"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

// provider has one sub-CQ, which is libefa's cheapest. The device has no atomics, SRQs or unsignalled requests.
func provider(tb testing.TB) rig.Provider {
	p := rig.Provider{
		Device: pretendDevice(1, verbs.Release(tb) >= firstWithWrites), MaxInline: inlineSize, Type: uverbs.SRD,
		AsVendorType: asSRD,
		Listed:       sendOpcodes, Built: srdOpcodes(tb), PollsLazily: true,
		Operations: []rig.Operation{
			rig.Read, rig.Send, rig.SendImm, rig.Inline8, rig.Inline32, rig.TwoBuffers, rig.UDSend,
			rig.Recv, rig.PollSend, rig.PollRecv,
		},
	}
	if verbs.Release(tb) >= firstWithWrites {
		p.Operations = append([]rig.Operation{rig.Write, rig.WriteImm}, p.Operations...)
	}
	return p
}

func BenchmarkEFA(b *testing.B) { provider(b).Benchmark(b) }

func TestTimedLoopsDoTheSameWork(t *testing.T) { provider(t).Test(t) }
