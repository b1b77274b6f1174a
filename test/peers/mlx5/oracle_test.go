package mlx5

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/rig"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

var seed = flag.Uint64("seed", 1, "the seed of the first random program")

// A scenario is a card, its settings, and what a random program does on it.
type scenario struct {
	name string
	model
	cqeSize     int
	noBlueFlame bool
	qps         []kind

	programs, steps int
	noResets        bool // so that the counters can wrap

	// fault is where a bit of ours is flipped, once in faultRarity comparisons.
	fault       place
	faultRarity int
}

var (
	infiniBand  = model{link: pretend.InfiniBand, cqeVersion: 1, registerSize: 512}
	roce        = model{link: pretend.Ethernet, cqeVersion: 1, registerSize: 512, negotiates: true}
	connectX4   = model{link: pretend.Ethernet, cqeVersion: 1, registerSize: 512, inlineHeaders: true}
	oldFirmware = model{link: pretend.Ethernet, cqeVersion: 0, registerSize: 512}
	virtual     = model{link: pretend.InfiniBand, cqeVersion: 0}

	onAnyLink = []kind{
		{QPType: uverbs.RC}, {uverbs.RC, true}, {QPType: uverbs.UC}, {QPType: uverbs.UD}, {uverbs.UD, true},
		{QPType: uverbs.XRCSend}, {QPType: uverbs.DCInitiator}, {uverbs.DCTarget, true},
		{QPType: uverbs.XRCRecv}, // last, since libmlx5 spends a register on it and we a user index
	}
	onEthernet = append([]kind{{QPType: uverbs.RawPacket}, {QPType: uverbs.RawPacket}}, onAnyLink...)
)

var scenarios = []scenario{
	{name: "InfiniBand", model: infiniBand, cqeSize: 64, qps: onAnyLink, programs: 6, steps: 8000},
	{name: "RoCE,CQE=128", model: roce, cqeSize: 128, qps: onEthernet, programs: 6, steps: 8000},
	{name: "inline-headers", model: connectX4, cqeSize: 64, qps: onEthernet, programs: 4, steps: 8000},
	{name: "CQEv0", model: oldFirmware, cqeSize: 64, qps: onAnyLink, programs: 3, steps: 8000},
	{name: "CQEv0,CQE=128,no-write-combining", model: virtual, cqeSize: 128, qps: onAnyLink, programs: 3, steps: 8000},
	{name: "BlueFlame-off", model: roce, cqeSize: 64, noBlueFlame: true, qps: onEthernet, programs: 2, steps: 8000},
	{name: "shared-registers", model: infiniBand, cqeSize: 64, qps: slices.Repeat(onAnyLink[:1], 21), programs: 1, steps: 12000},
	{name: "counters", model: infiniBand, cqeSize: 64, qps: onAnyLink[:1], programs: 1, steps: 250000, noResets: true},
	{name: "SRQ-counter", model: infiniBand, cqeSize: 64, qps: []kind{{uverbs.DCTarget, true}}, programs: 1, steps: 250000, noResets: true},
}

// run plays a random program, and returns the first difference.
func (t *twin) run() error {
	err := t.comparePayloads()
	for _, q := range t.cqs {
		err = errors.Join(err, t.compare(cqRings, q.device.theirs.ring, q.device.ours.ring))
	}
	for step := 0; err == nil && step < t.steps; step++ {
		q := pick(t, t.qps)
		if err = t.step(q); err != nil {
			err = fmt.Errorf("step %d, on %s: %w", step, q.QPType, err)
		}
	}
	return err
}

func (t *twin) step(q *twinQP) error {
	receives := q.srq != nil || q.hasRecvQueue()
	switch n := t.rng.IntN(1000); {
	case n < 280 && q.canSend():
		return t.send(q)
	case n < 290 && q.canSend():
		return t.abandon(q)
	case n < 440 && q.canSend():
		return t.execute(q)
	case n < 640 && receives:
		return t.receive(q)
	case n < 770 && receives:
		return t.deliver(q)
	case n < 994:
		return t.poll(pick(t, []*twinCQ{q.sendCQ, q.recvCQ}))
	case n < 997:
		return t.arm(pick(t, t.cqs))
	case n < 998:
		return t.resize(pick(t, t.cqs))
	default:
		return t.reset(q)
	}
}

// reset starts a QP afresh, with requests outstanding.
func (t *twin) reset(q *twinQP) error {
	// libmlx5 carries a fence over a reset, where it orders nothing.
	if t.noResets || !q.canSend() || q.owesFence {
		return nil
	}
	if err := errors.Join(t.drain(q.sendCQ), t.drain(q.recvCQ), q.ours.Reset()); err != nil {
		return err
	}
	q.theirs.Enter(verbs.Reset)
	t.activate(q)
	q.sends, q.unfetched, q.receives = nil, nil, 0
	for _, d := range []*qp{q.device.theirs, q.device.ours} {
		d.fetched, d.received = 0, 0
	}
	t.tally.note(resetQP)
	return errors.Join(t.compareDoorbells(q, 0), t.comparePayloads())
}

func TestOracle(t *testing.T) {
	counts, next, ran := newTally(), *seed, 0
	for _, s := range scenarios {
		for i := range s.programs {
			program := next
			next++
			t.Run(fmt.Sprintf("%s/%d", s.name, i), func(t *testing.T) {
				require.NoError(t, newTwin(t, s, program, counts).run())
				ran++
			})
		}
	}
	t.Logf("%d send requests, %d receives and %d completions agree; %v", counts.sends, counts.receives, counts.completions, counts.events)
	if ran == int(next-*seed) { // none failed or was filtered out
		counts.assertComplete(t)
	}
}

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

func TestPlantedFaultsAreCaught(t *testing.T) {
	for fault, rarity := range map[place]int{
		payloads: 1, cqRings: 1, sendRings: 50, recvRings: 50, sharedRings: 50, records: 50, registers: 50, completions: 5,
	} {
		t.Run(string(fault), func(t *testing.T) {
			s := scenarios[0]
			s.fault, s.faultRarity = fault, rarity
			assert.ErrorContains(t, newTwin(t, s, *seed, newTally()).run(), string(fault))
		})
	}
}

func TestMaskForgivesOnlyZerosOverUnwrittenBytes(t *testing.T) {
	const poison = 0xee
	ours := []byte{0, 1, poison, 0}
	forgive([]byte{poison, poison, 0, 7}, ours, poison)
	assert.Equal(t, []byte{poison, 1, poison, 0}, ours)
}
