//go:build integration

package rxe

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

// Both libraries get the same queues.
const (
	depth     = 64
	mtu       = 4096
	maxInline = 64
)

// A goSide is a QP of uverbs with one CQ and one region.
type goSide struct {
	pd *uverbs.PD
	cq *uverbs.CQ
	qp *uverbs.QP
	mr *uverbs.MR
}

func newGoSide(tb testing.TB, at guest.End, size int, cq uverbs.CQConfig) *goSide {
	tb.Helper()
	guest.Require(tb)
	dev, err := uverbs.Open(at.Device)
	require.NoError(tb, err)
	s, buf := &goSide{}, verbs.Buffer(tb, size)
	tb.Cleanup(func() { assert.NoError(tb, dev.Close()) })
	s.pd, err = dev.AllocPD()
	require.NoError(tb, err)
	s.mr, err = s.pd.Register(buf,
		uverbs.AccessRemoteWrite|uverbs.AccessRemoteRead|uverbs.AccessRemoteAtomic|uverbs.AccessBind)
	require.NoError(tb, err)
	cq.Depth = 2 * depth
	s.cq, err = dev.CreateCQ(cq)
	require.NoError(tb, err)
	s.qp, err = s.pd.CreateQP(uverbs.QPConfig{
		Type: uverbs.RC, SendCQ: s.cq, SendDepth: depth, RecvDepth: depth, MaxSendSGE: 1, MaxInline: maxInline,
		Source: at.IPv4, MTU: mtu,
	})
	require.NoError(tb, err)
	return s
}

func (s *goSide) endpoint(tb testing.TB) uverbs.Endpoint {
	tb.Helper()
	e, err := s.qp.Endpoint()
	require.NoError(tb, err)
	return e
}

func (s *goSide) connect(tb testing.TB, peer uverbs.Endpoint) {
	tb.Helper()
	require.NoError(tb, s.qp.Connect(peer, uverbs.ConnectOptions{AckTimeout: uverbs.Set(verbs.AckTimeout)}))
}

// A cSide is the same on libibverbs.
type cSide struct {
	at  guest.End
	dev *verbs.Device
	cq  *verbs.CQ
	qp  *verbs.QP
	mr  *verbs.MR
}

func newCSide(tb testing.TB, at guest.End, size int) *cSide {
	tb.Helper()
	s := &cSide{at: at, dev: verbs.Open(tb, at.Device)}
	s.mr = s.dev.Register(verbs.Buffer(tb, size),
		verbs.LocalWrite|verbs.RemoteWrite|verbs.RemoteRead|verbs.RemoteAtomic|verbs.BindWindows)
	s.cq = s.dev.CreateEventCQ(2 * depth)
	s.qp = s.dev.CreateQP(verbs.QPConfig{
		Type: verbs.RC, SendCQ: s.cq, RecvCQ: s.cq, SendDepth: depth, RecvDepth: depth, SendSGEs: 1, RecvSGEs: 1,
		Inline: maxInline,
	})
	return s
}

const cPSN = 0xfffff0 // soon wraps

func (s *cSide) endpoint() uverbs.Endpoint {
	return uverbs.Endpoint{Type: uverbs.RC, GID: s.at.IPv4, QP: s.qp.Number(), PSN: cPSN, MTU: mtu}
}

func (s *cSide) connect(peer uverbs.Endpoint) {
	s.qp.Connect(verbs.Connection{
		Path: verbs.Path{GID: peer.GID, SourceIndex: guest.GIDIPv4, HopLimit: 64},
		QP:   peer.QP, SendPSN: cPSN, RecvPSN: peer.PSN, MTU: mtu,
	})
}
