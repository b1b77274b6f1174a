//go:build integration && linux

package efa

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
)

func errOf[T any](_ T, err error) error { return err }

func TestWhatEFALacksIsNotSupported(t *testing.T) {
	a, b := newPair(t, srd)
	ud, _ := newPair(t, uverbs.QPConfig{Type: uverbs.UD})
	word, remote := a.mr.Section(0, 8), b.mr.Remote()
	for name, err := range map[string]error{
		"RC":            errOf(a.pd.CreateQP(uverbs.QPConfig{Type: uverbs.RC, SendCQ: a.cq})),
		"UC":            errOf(a.pd.CreateQP(uverbs.QPConfig{Type: uverbs.UC, SendCQ: a.cq})),
		"SRQ":           errOf(a.pd.CreateSRQ(uverbs.SRQConfig{})),
		"window":        errOf(a.pd.AllocMW(uverbs.MWType2)),
		"atomic access": errOf(a.pd.Alloc(8, uverbs.AccessRemoteAtomic)),
		"resize":        a.cq.Resize(512),
		"solicited":     errOf(a.cq.WaitSolicited(t.Context(), make([]uverbs.Completion, 1))),
		"fetch and add": a.try(func(q uverbs.Batch) { q.FetchAdd(1, remote, 1, 0, word) }),
		"swap":          a.try(func(q uverbs.Batch) { q.CompareSwap(1, remote, 1, 2, 0, word) }),
		"unsignalled":   a.try(func(q uverbs.Batch) { q.Send(1, uverbs.Unsignaled, word) }),
		"fence":         a.try(func(q uverbs.Batch) { q.Send(1, uverbs.Fence, word) }),
		"invalidate":    a.try(func(q uverbs.Batch) { q.SendInvalidate(1, remote.Key(), 0, word) }),
		"inline write":  a.try(func(q uverbs.Batch) { q.WriteInline(1, remote, 0, []byte{1}) }),
		"read on UD":    ud.try(func(q uverbs.Batch) { q.Read(1, remote, 0, ud.mr.Section(0, 8)) }),
	} {
		assert.ErrorIs(t, err, uverbs.ErrNotSupported, name)
	}
}

func TestLimitsAreNamedAndNothingIsPosted(t *testing.T) {
	a, b := newPair(t, srd)
	small, huge := a.mr.Section(0, 8), a.alloc(maxRDMA+1)
	refused := func(fill func(uverbs.Batch)) error {
		return a.try(func(q uverbs.Batch) { q.Send(1, 0); fill(q) })
	}
	create := func(cfg uverbs.QPConfig) error {
		cfg.Type, cfg.SendCQ = uverbs.SRD, a.cq
		return errOf(a.pd.CreateQP(cfg))
	}
	cases := map[string]error{
		`MTU.* 8928`:        refused(func(q uverbs.Batch) { q.Send(2, 0, a.mr.Section(0, mtu+1)) }),
		`MaxInline\) is 32`: refused(func(q uverbs.Batch) { q.SendInline(2, 0, make([]byte, 33)) }),
		`MaxSendSGE.* 2`:    refused(func(q uverbs.Batch) { q.Send(2, 0, small, small, small) }),
		`QP number.* 65535`: refused(func(q uverbs.Batch) {
			q.To(uverbs.Dest{AH: a.peer.AH, QP: 1 << 16})
			q.Send(2,
				0)
		}),
		`SendDepth.* 1024`: create(uverbs.QPConfig{SendDepth: 1025}),
		`MaxInline is 33`:  create(uverbs.QPConfig{MaxInline: 33}),
		`Depth.* 32768`:    errOf(a.dev.CreateCQ(uverbs.CQConfig{Depth: 32769})),
	}
	if !a.lacks(uverbs.FeatureRead) {
		cases[`MaxReadSGE.* 1`] = refused(func(q uverbs.Batch) { q.Read(2, b.mr.Remote(), 0, small, small) })
		cases[`largest RDMA size.* 16777216`] = refused(func(q uverbs.Batch) {
			q.Read(2, huge.Remote(), 0, huge.Local())
		})
	}
	if !a.lacks(uverbs.FeatureWrite) {
		cases[`MaxWriteSGE.* 1`] = refused(func(q uverbs.Batch) { q.Write(2, b.mr.Remote(), 0, small, small) })
	}
	for pattern, err := range cases {
		if assert.ErrorIs(t, err, uverbs.ErrInvalid, pattern) {
			assert.Regexp(t, pattern, err.Error())
		}
	}
	assert.Empty(t, must(a.qp.Drain(t.Context()))(t))
}

func TestTheLargestSizesWork(t *testing.T) {
	a, b := newPair(t, uverbs.QPConfig{Type: uverbs.SRD, SendDepth: 1024, RecvDepth: 1024, MaxRecvSGE: 2})
	must(a.dev.CreateCQ(uverbs.CQConfig{Depth: a.dev.Attributes().MaxCQDepth}))(t)
	if a.lacks(uverbs.FeatureRead) {
		return
	}
	from, to := b.alloc(maxRDMA), a.alloc(maxRDMA)
	from.Bytes()[maxRDMA-1] = 1
	a.post(func(q uverbs.Batch) { q.Read(1, from.Remote(), 0, to.Local()) })
	a.succeed(1)
	assert.EqualValues(t, 1, to.Bytes()[maxRDMA-1])
}

// failing posts one request, which must fail with that status and those words.
func (n *node) failing(status uverbs.Status, words string, fill func(uverbs.Batch)) {
	n.t.Helper()
	n.post(fill)
	c := n.await(1)[0]
	assert.Equal(n.t, status, c.Status())
	assert.ErrorContains(n.t, c.Err(), words)
}

func TestRemoteFailuresAreExplainedAndSpareTheQP(t *testing.T) {
	a, b := newPair(t, srd)
	sendTo := func(d uverbs.Dest) func(uverbs.Batch) {
		return func(q uverbs.Batch) { q.To(d); q.SendInline(1, 0, []byte("abc")) }
	}
	nowhere := must(a.pd.CreateAH(uverbs.Path{GID: netip.MustParseAddr("fe80::99")}))(t)
	a.failing(uverbs.StatusResponseTimeout, "security group", sendTo(uverbs.Dest{AH: nowhere}))
	a.failing(uverbs.StatusRemoteInvalidDestination, "number and Q_Key", sendTo(uverbs.Dest{AH: a.peer.AH, QP: 200}))
	b.receive(1, b.mr.Section(0, 2))
	a.failing(uverbs.StatusRemoteInvalidRequest, "too short", sendTo(a.peer))
	assert.Equal(t, uverbs.StatusLocalLength, b.await(1)[0].Status())

	if !a.lacks(uverbs.FeatureRead) {
		read := func(from uverbs.Remote) func(uverbs.Batch) {
			return func(q uverbs.Batch) { q.Read(1, from, 0, a.mr.Section(0, 8)) }
		}
		private := must(b.pd.Alloc(8, 0))(t)
		a.failing(uverbs.StatusRemoteAccess, "not registered", read(private.Remote()))
		require.NoError(t, b.peer.AH.Close())
		a.failing(uverbs.StatusRemoteOperation, "no address handle", read(b.mr.Remote()))
	}
	b.receive(2, b.mr.Local())
	a.post(sendTo(a.peer))
	a.succeed(1)
}

func TestRNRRetriesCanBeLimited(t *testing.T) {
	a, b := newNode(t, srd), newNode(t, srd)
	require.NoError(t, b.qp.Activate())
	require.NoError(t, a.qp.Modify(uverbs.QPAttr{State: uverbs.Set(uverbs.StateRTR)}))
	err := a.qp.Modify(uverbs.QPAttr{State: uverbs.Set(uverbs.StateRTS), SendPSN: uverbs.Set[uint32](0),
		RNRRetries: uverbs.Set(1)})
	if !a.has(uverbs.FeatureRead) { // The model's first generation has neither.
		require.ErrorIs(t, err, uverbs.ErrNotSupported)
		return
	}
	require.NoError(t, err)
	a.aimAt(b.endpoint())
	a.failing(uverbs.StatusRNRRetriesExceeded, "no receive posted", func(q uverbs.Batch) { q.Send(1, 0) })
}

func TestACQIsNeverOverrun(t *testing.T) {
	const depth = 32
	a := newNode(t, srd)
	a.cq = must(a.dev.CreateCQ(uverbs.CQConfig{Depth: depth}))(t)
	a.qp = must(a.pd.CreateQP(uverbs.QPConfig{Type: uverbs.SRD, SendCQ: a.cq}))(t)
	require.NoError(t, a.qp.Activate())
	a.aimAt(a.endpoint())

	require.ErrorIs(t, a.qp.PostRecvs(make([]uverbs.Recv, depth+1)), uverbs.ErrQueueFull)
	require.NoError(t, a.qp.PostRecvs(make([]uverbs.Recv, depth)), "the refused list has posted nothing")
	err := a.try(func(q uverbs.Batch) { q.Send(1, 0) })
	require.ErrorIs(t, err, uverbs.ErrQueueFull)
	require.ErrorContains(t, err, "CQ could overrun")
	assert.Len(t, must(a.qp.Drain(t.Context()))(t), depth)
}
