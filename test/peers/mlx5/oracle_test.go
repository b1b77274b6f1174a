package mlx5

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/oracle"
	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

var (
	infiniBand  = model{link: pretend.InfiniBand, cqeVersion: 1, registerSize: 512}
	roce        = model{link: pretend.Ethernet, cqeVersion: 1, registerSize: 512, negotiates: true}
	connectX4   = model{link: pretend.Ethernet, cqeVersion: 1, registerSize: 512, inlineHeaders: true}
	oldFirmware = model{link: pretend.Ethernet, cqeVersion: 0, registerSize: 512}
	virtual     = model{link: pretend.InfiniBand, cqeVersion: 0}

	oneRC     = []oracle.Kind{{Type: uverbs.RC}}
	oneTarget = []oracle.Kind{{Type: uverbs.DCTarget, Shared: true}}
	onAnyLink = []oracle.Kind{
		{Type: uverbs.RC}, {Type: uverbs.RC, Shared: true}, {Type: uverbs.UC},
		{Type: uverbs.UD}, {Type: uverbs.UD, Shared: true},
		{Type: uverbs.XRCSend}, {Type: uverbs.DCInitiator}, {Type: uverbs.DCTarget, Shared: true},
		{Type: uverbs.XRCRecv}, // last, since libmlx5 spends a register on it and we a user index
	}
	onEthernet = append([]oracle.Kind{{Type: uverbs.RawPacket}, {Type: uverbs.RawPacket}}, onAnyLink...)
)

const (
	blueFlame            oracle.Corner = "BlueFlame"
	wrappedSendCounter   oracle.Corner = "wrapped send counter"
	wrappedRecvCounter   oracle.Corner = "wrapped receive counter"
	wrappedSharedCounter oracle.Corner = "wrapped SRQ counter"
	wrappedWQE           oracle.Corner = "WQE across the ring's end"
	pagedOutReceive      oracle.Corner = "paged-out receive"
)

func suite() oracle.Suite {
	scenario := func(name string, m model, s settings, qps []oracle.Kind, programs, steps int) oracle.Scenario {
		return oracle.Scenario{Name: name, Profile: m.profile(s), Kinds: qps, Programs: programs, Steps: steps}
	}
	short, long, unbroken := settings{cqeSize: 64}, settings{cqeSize: 128}, settings{cqeSize: 64, noResets: true}
	s := oracle.Suite{
		Scenarios: []oracle.Scenario{
			scenario("InfiniBand", infiniBand, short, onAnyLink, 6, 8000),
			scenario("RoCE,CQE=128", roce, long, onEthernet, 6, 8000),
			scenario("inline-headers", connectX4, short, onEthernet, 4, 8000),
			scenario("CQEv0", oldFirmware, short, onAnyLink, 3, 8000),
			scenario("CQEv0,CQE=128,no-write-combining", virtual, long, onAnyLink, 3, 8000),
			scenario("BlueFlame-off", roce, settings{cqeSize: 64, noBlueFlame: true}, onEthernet, 2, 8000),
			scenario("shared-registers", infiniBand, short, slices.Repeat(oneRC, 21), 1, 12000),
			scenario("counters", infiniBand, unbroken, oneRC, 1, 250000),
			scenario("SRQ-counter", infiniBand, unbroken, oneTarget, 1, 250000),
		},
		Corners: []oracle.Corner{
			blueFlame, wrappedSendCounter, wrappedRecvCounter, wrappedSharedCounter, wrappedWQE, pagedOutReceive,
			oracle.ResizedCQ, oracle.ResetQP,
		},
		Faults: map[oracle.Place]int{
			oracle.Payloads: 1, cqRings: 1, oracle.SendRings: 50, oracle.RecvRings: 50, oracle.SharedRings: 50,
			records: 50, oracle.Doorbells: 50, oracle.Completions: 5,
		},
	}
	for _, syndrome := range syndromes {
		s.Corners = append(s.Corners, failure(cqeSendFailed, syndrome), failure(cqeReceiveFailed, syndrome))
	}
	return s
}

func TestOracle(t *testing.T)                 { suite().Run(t) }
func TestPlantedFaultsAreCaught(t *testing.T) { suite().PlantFaults(t) }

// A CQ counts to 2^24, which is too far for a random program.
func TestCQCounterWraps(t *testing.T) {
	r := provider.New(t, rig.Case{Operation: rig.Write, Batch: 16, QPs: 1})
	contenders := []*rig.Contender{r.Ours(), r.Baselines()[0]}
	record := func(i int) []byte { return cardOf(contenders[i].Context).newestCQ().record }
	ours, theirs, n := record(0), record(1), r.Requests()
	for range 1<<24/n + 3 {
		for _, c := range contenders {
			c.Post(n)
			c.Complete(n)
			c.Poll()
		}
		if !bytes.Equal(theirs, ours) {
			require.Equal(t, theirs, ours)
		}
	}
	assert.Equal(t, uint32(3*n), be.Uint32(ours))
}
