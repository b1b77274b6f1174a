package efa

import (
	"testing"

	"github.com/goverbs/goverbs/test/peers/internal/oracle"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

func profile(tb testing.TB, subCQs int) oracle.Profile {
	srd := oracle.Transport{
		Name: verbs.Vendor, Opcodes: srdOpcodes(tb), Built: srdOpcodes(tb), Listed: sendOpcodes, Inline: sendOpcodes,
		Always: verbs.Signaled, Length: oracle.Range{Most: mtu}, RDMASGEs: 1, RemoteQPs: oracle.Range{Most: 1<<16 - 1},
	}
	ud := srd
	ud.Name, ud.Opcodes, ud.Built = verbs.UD, sendOpcodes, sendOpcodes
	return oracle.Profile{
		Library: "libefa", Device: pretendDevice(subCQs, verbs.Release(tb) >= firstWithWrites), Unordered: true,
		Transports: map[uverbs.QPType]oracle.Transport{uverbs.SRD: srd, uverbs.UD: ud},
		Sizes: oracle.Sizes{
			CQDepth:   oracle.Range{Least: 600, Most: 700}, // for all that the QPs can hold
			SendDepth: oracle.Range{Least: 2, Most: 100},
			SendSGEs:  oracle.Range{Least: sendSGEs, Most: sendSGEs},
			Inline:    oracle.Range{Least: inlineSize, Most: inlineSize},
			RecvDepth: oracle.Range{Least: 1, Most: 100},
			RecvSGEs:  oracle.Range{Least: 1, Most: recvSGEs},
			Batch:     3 * maxBatch,

			// Old releases take a longer length modulo 65,536.
			RecvLength: 1<<16 - 1,
		},
		NewCards: newCards,
	}
}

const (
	wrappedSendCounter oracle.Corner = "wrapped send counter"
	wrappedRecvCounter oracle.Corner = "wrapped receive counter"
)

func suite(tb testing.TB) oracle.Suite {
	mixed := []oracle.Kind{{Type: uverbs.SRD}, {Type: uverbs.SRD}, {Type: uverbs.UD}}
	s := oracle.Suite{
		Scenarios: []oracle.Scenario{
			{Name: "two-sub-CQs", Profile: profile(tb, 2), Kinds: mixed, Programs: 5, Steps: 6000},
			{Name: "one-sub-CQ", Profile: profile(tb, 1), Kinds: mixed, Programs: 2, Steps: 6000},
			{Name: "counters", Profile: profile(tb, 2), Kinds: mixed[:1], Programs: 1, Steps: 70000},
		},
		Corners: []oracle.Corner{wrappedSendCounter, wrappedRecvCounter},
		Faults: map[oracle.Place]int{
			oracle.Payloads: 1, oracle.SendRings: 50, oracle.RecvRings: 50, oracle.Doorbells: 50, cqDoorbells: 50,
			oracle.Completions: 5,
		},
	}
	counters := &s.Scenarios[2].Sizes
	counters.SendDepth.Least, counters.RecvDepth.Least = 64, 64
	for _, status := range statuses(tb) {
		s.Corners = append(s.Corners, failure(status))
	}
	return s
}

func TestOracle(t *testing.T)                 { suite(t).Run(t) }
func TestPlantedFaultsAreCaught(t *testing.T) { suite(t).PlantFaults(t) }
