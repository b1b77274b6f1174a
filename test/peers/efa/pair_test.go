package efa

import (
	"net/netip"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

// pinnedRelease is the rdma-core whose bytes count. Later ones put a generation in request ids.
const pinnedRelease = "44"

const (
	memorySize = 1 << 20
	handles    = 3
)

// A pair is the same device opened by both libraries, with the same memory registered.
type pair struct {
	tb     testing.TB
	memory []byte

	ours struct {
		card   *card
		device *uverbs.Device
		pd     *uverbs.PD
		mr     *uverbs.MR
		ahs    []*uverbs.AH
	}
	theirs struct {
		card   *card
		device *verbs.Device
		mr     *verbs.MR
		ahs    []*verbs.AH
	}
}

func newPair(tb testing.TB, subCQs int) *pair {
	requirePinnedRelease(tb)
	kernel := pretend.Start(tb, pretendDevice(subCQs))
	p := &pair{tb: tb, memory: verbs.Buffer(tb, memorySize)}
	ours, theirs := &p.ours, &p.theirs

	theirs.device = verbs.Open(tb, deviceName)
	theirs.card, _ = kernel.Newest().Driver.(*card)
	theirs.mr = theirs.device.Register(p.memory, verbs.LocalWrite)

	var err error
	ours.device, err = uverbs.Open(deviceName)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, ours.device.Close()) })
	ours.card, _ = kernel.Newest().Driver.(*card)
	ours.pd, err = ours.device.AllocPD()
	require.NoError(tb, err)
	ours.mr, err = ours.pd.Register(p.memory, uverbs.AccessLocalWrite)
	require.NoError(tb, err)

	gid := netip.MustParseAddr("fe80::2")
	for range handles {
		ah, err := ours.pd.CreateAH(uverbs.Path{GID: gid})
		require.NoError(tb, err)
		ours.ahs, theirs.ahs = append(ours.ahs, ah), append(theirs.ahs, theirs.device.CreateAH(verbs.Path{GID: gid}))
		gid = gid.Next()
	}
	return p
}

// requirePinnedRelease goes by the file that is loaded, whose name ends in the release.
func requirePinnedRelease(tb testing.TB) {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(tb, err)
	name := regexp.MustCompile(`libefa\.so\.1\.\d+\.(\d+)\.\d+`).FindSubmatch(maps)
	require.NotNil(tb, name, "libefa is not loaded")
	require.Equal(tb, pinnedRelease, string(name[1]), "the release of %s; Debian 12 has the pinned one", name[0])
}

// twinCQs and twinQPs are made alike by both libraries.
type twinCQs struct {
	ours               *uverbs.CQ
	theirs             *verbs.CQ
	ourCard, theirCard *cardCQ
}

type twinQPs struct {
	config             uverbs.QPConfig
	ours               *uverbs.QP
	theirs             *verbs.QP
	ourCard, theirCard *cardQP
}

func last[T any](s []T) T { return s[len(s)-1] }

func (p *pair) createCQs(depth int, events bool) *twinCQs {
	ours, err := p.ours.device.CreateCQ(uverbs.CQConfig{Depth: depth, PollOnly: !events})
	require.NoError(p.tb, err)
	cqs := &twinCQs{ours: ours}
	if events {
		cqs.theirs = p.theirs.device.CreateEventCQ(depth)
	} else {
		cqs.theirs = p.theirs.device.CreateCQ(depth)
	}
	cqs.ourCard, cqs.theirCard = last(p.ours.card.cqs), last(p.theirs.card.cqs)
	return cqs
}

func (p *pair) createQPs(cfg uverbs.QPConfig, cqs *twinCQs) *twinQPs {
	cfg.SendCQ, cfg.MaxSendSGE, cfg.MaxInline = cqs.ours, sendSGEs, inlineSize
	ours, err := p.ours.pd.CreateQP(cfg)
	require.NoError(p.tb, err)
	require.NoError(p.tb, ours.Activate())

	c := verbs.QPConfig{
		Type: verbs.UD, SendCQ: cqs.theirs, RecvCQ: cqs.theirs, SendDepth: cfg.SendDepth, RecvDepth: cfg.RecvDepth,
		SendSGEs: sendSGEs, RecvSGEs: cfg.MaxRecvSGE, Inline: inlineSize, Built: []verbs.Opcode{verbs.Send, verbs.SendImm},
	}
	if cfg.Type == uverbs.SRD {
		asSRD(p.theirs.device, &c)
		c.Built = append(c.Built, verbs.Read)
	}
	theirs := p.theirs.device.CreateQP(c)
	theirs.Enter(verbs.Init, verbs.RTR, verbs.RTS)
	return &twinQPs{cfg, ours, theirs, last(p.ours.card.qps), last(p.theirs.card.qps)}
}
