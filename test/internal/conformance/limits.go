package conformance

import (
	"fmt"
	"strconv"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func limitTests() []test {
	return []test{
		on(0, "QP", limitsOfQP),
		on(0, "CQ", limitsOfCQ),
		on(uverbs.FeatureSRQ, "SRQ", limitsOfSRQ),
		on(0, "Request", limitsOfRequest),
	}
}

// requireLimited shows that a field is refused below zero and above its limit,
// by name.
func requireLimited(e *env, field string, limit int, create func(value int) error) {
	e.Helper()
	rig.Refused(e, create(-1), uverbs.ErrInvalid, field+" is -1")
	rig.Refused(e, create(limit+1), uverbs.ErrInvalid, fmt.Sprint(field, " is ", limit+1),
		fmt.Sprint("limit is ", limit))
}

func limitsOfQP(e *env) {
	a, cq := e.a.Dev.Attributes(), e.a.CQ(uverbs.CQConfig{})
	create := func(cfg uverbs.QPConfig) error {
		cfg.Type, cfg.SendCQ = e.kind, cq
		return rig.Err(e.a.PD.CreateQP(cfg))
	}
	requireLimited(e, "SendDepth", a.MaxQPDepth, func(n int) error { return create(uverbs.QPConfig{SendDepth: n}) })
	requireLimited(e, "RecvDepth", a.MaxRecvDepth, func(n int) error { return create(uverbs.QPConfig{RecvDepth: n}) })
	requireLimited(e, "MaxSendSGE", a.MaxSGE, func(n int) error { return create(uverbs.QPConfig{MaxSendSGE: n}) })
	requireLimited(e, "MaxRecvSGE", a.MaxSGE, func(n int) error { return create(uverbs.QPConfig{MaxRecvSGE: n}) })
	requireLimited(e, "MaxInline", a.MaxInline, func(n int) error { return create(uverbs.QPConfig{MaxInline: n}) })
	requireLimited(e, "Port", a.Ports, func(n int) error { return create(uverbs.QPConfig{Port: n}) })
	requireLimited(e, "MaxInboundReads", a.MaxInboundReads, func(n int) error {
		return create(uverbs.QPConfig{MaxInboundReads: uverbs.Set(n)})
	})
	rig.Refused(e, create(uverbs.QPConfig{PKeyIndex: 1 << 16}), uverbs.ErrInvalid, "PKeyIndex")
	rig.Refused(e, create(uverbs.QPConfig{MTU: 8192}), uverbs.ErrInvalid, "MTU")
	rig.Refused(e, rig.Err(e.a.PD.CreateQP(uverbs.QPConfig{Type: e.kind})), uverbs.ErrInvalid, "SendCQ")
	rig.Refused(e, rig.Err(e.a.PD.CreateQP(uverbs.QPConfig{Type: 99, SendCQ: cq})), uverbs.ErrInvalid, "99")
	require.NoError(e, cq.Close(), "no QP was made")

	// The limits themselves are granted, and can be read back.
	x, _ := e.pair(uverbs.QPConfig{SendDepth: 3, MaxSendSGE: a.MaxSGE, MaxRecvSGE: a.MaxSGE, MaxInline: a.MaxInline})
	c := x.QP.Config()
	require.Equal(e, []int{3, 64, a.MaxSGE, a.MaxSGE, a.MaxInline},
		[]int{c.SendDepth, c.RecvDepth, c.MaxSendSGE, c.MaxRecvSGE, c.MaxInline})
	x.Ping()
}

func limitsOfCQ(e *env) {
	dev, a := e.a.Dev, e.a.Dev.Attributes()
	requireLimited(e, "Depth", a.MaxCQDepth, func(n int) error {
		return rig.Err(dev.CreateCQ(uverbs.CQConfig{Depth: n}))
	})
	requireLimited(e, "Vector", max(a.CompletionVectors-1, 0), func(n int) error {
		return rig.Err(dev.CreateCQ(uverbs.CQConfig{Vector: n}))
	})
	for _, depth := range []int{1, 255, 256, 1000} {
		require.GreaterOrEqual(e, e.a.CQ(uverbs.CQConfig{Depth: depth}).Depth(), depth)
	}
}

func limitsOfSRQ(e *env) {
	pd, a := e.a.PD, e.a.Dev.Attributes()
	requireLimited(e, "Depth", a.MaxSRQDepth, func(n int) error {
		return rig.Err(pd.CreateSRQ(uverbs.SRQConfig{Depth: n}))
	})
	requireLimited(e, "MaxSGE", a.MaxSRQSGE, func(n int) error {
		return rig.Err(pd.CreateSRQ(uverbs.SRQConfig{MaxSGE: n}))
	})
	srq := rig.Must(pd.CreateSRQ(uverbs.SRQConfig{Depth: 1, MaxSGE: a.MaxSRQSGE}))(e)
	require.Equal(e, uverbs.SRQAttr{Depth: 1, MaxSGE: a.MaxSRQSGE}, rig.Must(srq.Query())(e))
}

// A QP takes what was asked for and no more, whatever its rings could hold.
func limitsOfRequest(e *env) {
	const inline = 17
	x, y := e.pair(uverbs.QPConfig{MaxSendSGE: 1, MaxInline: inline})
	two, data := scattered(x.Alloc(64, 0), 2, 8), make([]byte, inline+1)
	rig.Refused(e, x.Try(func(b uverbs.Batch) { b.Send(1, 0, two...) }), uverbs.ErrInvalid, "2 buffers", "MaxSendSGE")
	rig.Refused(e, x.QP.PostRecv(1, two...), uverbs.ErrInvalid, "2 buffers", "MaxRecvSGE")
	rig.Refused(e, x.Try(func(b uverbs.Batch) { b.SendInline(1, 0, data) }), uverbs.ErrInvalid, "MaxInline",
		strconv.Itoa(inline))
	rig.Refused(e, x.Try(func(b uverbs.Batch) { b.SendInline(1, 0, data[:9], data[9:]) }), uverbs.ErrInvalid,
		"MaxInline")
	x.Ping()
	y.Ping()
}
