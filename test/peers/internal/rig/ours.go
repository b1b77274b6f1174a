package rig

import (
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/uverbs"
)

// ours holds what the loops of uverbs work with.
type ours struct {
	qps       []*uverbs.QP
	srq       *uverbs.SRQ
	cq        *uverbs.CQ
	mr        *uverbs.MR
	remote    uverbs.Remote
	dest      uverbs.Dest
	addressed bool

	batch, inline, signalMask int

	recvs       []uverbs.Recv
	completions []uverbs.Completion
}

// Ours returns the contender that uses the public API of uverbs.
func (r *Rig) Ours() *Contender {
	tb, shape := r.TB, r.shape()
	dev, pd := r.Kernel.OpenOurs()
	s := &ours{
		remote: uverbs.NewRemote(RemoteAddress, len(r.Memory), RemoteKey),
		batch:  r.PostBatch(), inline: shape.inline, signalMask: r.signalMask(),
		recvs: make([]uverbs.Recv, r.PostBatch()), completions: make([]uverbs.Completion, r.Batch),
	}
	var err error
	s.mr, err = pd.Register(r.Memory, uverbs.AccessLocalWrite)
	require.NoError(tb, err)
	s.cq, err = dev.CreateCQ(uverbs.CQConfig{Depth: r.Requests(), PollOnly: true})
	require.NoError(tb, err)
	if shape.shared {
		s.srq, err = pd.CreateSRQ(uverbs.SRQConfig{Depth: r.Requests()})
		require.NoError(tb, err)
	}
	if s.addressed = r.qpType() != uverbs.RC; s.addressed {
		p := r.path()
		path := uverbs.Path{LID: p.LID, GID: p.GID, FlowLabel: p.FlowLabel, HopLimit: p.HopLimit}
		if r.provider.Device.Link == pretend.Ethernet {
			path.GIDIndex = uverbs.Set(0) // No route leads there.
		}
		s.dest = uverbs.Dest{QP: remoteQP, QKey: remoteQKey}
		s.dest.AH, err = pd.CreateAH(path)
		require.NoError(tb, err)
	}
	for range r.QPs {
		qp, err := pd.CreateQP(uverbs.QPConfig{
			Type: r.qpType(), SendCQ: s.cq, SRQ: s.srq, SendDepth: r.Depth(), RecvDepth: r.Depth(),
			MaxSendSGE: sendSGEs, MaxRecvSGE: 1, MaxInline: r.provider.MaxInline,
		})
		require.NoError(tb, err)
		r.Kernel.Activate(qp)
		s.qps = append(s.qps, qp)
	}
	loops := Loops{Post: func(n int) error { return shape.post(s, n) }, Poll: s.pollSends}
	if shape.receive {
		loops.Poll = s.pollReceives
	}
	return r.Contender("goverbs", loops)
}
