package conformance

import (
	"net/netip"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func deviceTests() []test {
	return []test{
		on(0, "List", deviceList), on(0, "Attributes", deviceAttributes), on(0, "Ports", devicePorts),
		on(0, "GIDs", deviceGIDs).given(endpoints),
		on(0, "Notify", deviceNotify), on(0, "MarkLost", deviceMarkLost),
	}
}

func deviceList(e *env) {
	own, host := e.a.Dev.Info(), e.a.Dev.Host()
	require.Contains(e, rig.Must(host.Devices())(e), own)
	require.Equal(e, e.target.Device, own.Name)
	require.NotZero(e, own.GUID)
	if e.does(inKernel) {
		require.FileExists(e, own.Path)
	}
	require.NoError(e, own.Err)
	rig.Refused(e, rig.Err(host.Open("absent0")), uverbs.ErrNoDevice, "absent0", own.Name)

	first := rig.Must(host.Open(""))(e)
	defer first.Close()
	require.Same(e, first, rig.Must(first.AllocPD())(e).Device())
}

// A limit is zero exactly where its feature is lacking.
func deviceAttributes(e *env) {
	a := e.a.Dev.Attributes()
	for i, limit := range []int{a.Ports, a.MaxPDs, a.MaxMRs, a.MaxCQs, a.MaxQPs, a.MaxCQDepth, a.MaxQPDepth,
		a.MaxSGE, a.MaxInline} {
		require.Positive(e, limit, "limit %d of %+v", i, a)
	}
	require.GreaterOrEqual(e, a.MaxMRSize, uint64(largestRDMA))
	for feature, limits := range map[uverbs.Features][]int{
		uverbs.FeatureRC:           {a.MaxReads, a.MaxInboundReads},
		uverbs.FeatureUD:           {a.MaxAHs},
		uverbs.FeatureRead:         {a.MaxReadSGE},
		uverbs.FeatureSRQ:          {a.MaxSRQs, a.MaxSRQDepth, a.MaxSRQSGE},
		uverbs.FeatureWindows:      {a.MaxMWs},
		uverbs.FeatureMulticast:    {a.MaxMulticastGroups},
		uverbs.FeatureDeviceMemory: {a.MaxDeviceMemory},
		uverbs.FeatureTSO:          {a.MaxTSO},
		uverbs.FeatureCQModeration: {a.MaxModerationCount, int(a.MaxModerationPeriod / time.Microsecond)},
	} {
		for _, limit := range limits {
			require.Equal(e, e.has(feature), limit > 0, "the limits of %s are %v", feature, limits)
		}
	}
}

func devicePorts(e *env) {
	const partition = 0x7fff
	dev := e.a.Dev
	p := port(e, e.a.End(uverbs.QPConfig{Type: e.kind}))
	require.Equal(e, uverbs.PortActive, p.State)
	require.Contains(e, []int{256, 512, 1024, 2048, 4096}, p.MTU)
	require.GreaterOrEqual(e, p.MaxMTU, p.MTU)
	require.GreaterOrEqual(e, p.MaxMessageSize, p.MTU)
	require.Equal(e, p.LinkLayer == uverbs.LinkInfiniBand, p.LID != 0)
	keys := rig.Must(dev.PKeys(p.Number))(e)
	require.Len(e, keys, p.PKeyTableSize)
	require.True(e, e.does(overTCP) || keys[0]&partition != 0)
	for _, number := range []int{-1, 0, dev.Attributes().Ports + 1, 256 + p.Number} {
		rig.Refused(e, rig.Err(dev.Port(number)), uverbs.ErrInvalid, "Port")
		rig.Refused(e, rig.Err(dev.PKeys(number)), uverbs.ErrInvalid, "Port")
	}
}

// Each GID can be chosen by its index. The default is not link-local, and not
// RoCE v1, where there is a better one.
func deviceGIDs(e *env) {
	gids, cq := rig.Must(e.a.Dev.GIDs())(e), e.a.CQ(uverbs.CQConfig{})
	require.NotEmpty(e, gids)
	create := func(cfg uverbs.QPConfig) (*uverbs.QP, error) {
		cfg.Type, cfg.SendCQ = e.kind, cq
		return e.a.PD.CreateQP(cfg)
	}
	for _, g := range gids {
		p := rig.Must(e.a.Dev.Port(g.Port))(e)
		require.Less(e, g.Index, p.GIDTableSize)
		require.Equal(e, p.LinkLayer == uverbs.LinkEthernet, g.Type != uverbs.GIDInfiniBand)
		require.Equal(e, p.LinkLayer == uverbs.LinkEthernet && e.target.Model == 0, g.Netdev() != "")
		qp := rig.Must(create(uverbs.QPConfig{Port: g.Port, GIDIndex: uverbs.Set(g.Index)}))(e)
		require.Equal(e, g.Addr, rig.Must(qp.Endpoint())(e).GID)
		require.NoError(e, qp.Close())
	}
	plain := rig.Must(create(uverbs.QPConfig{}))(e)
	routable := slices.DeleteFunc(slices.Clone(gids), func(g uverbs.GID) bool {
		return g.Port != plain.Config().Port || g.Type != uverbs.GIDRoCEv2 || g.Addr.IsLinkLocalUnicast()
	})
	if chosen := rig.Must(plain.Endpoint())(e).GID; len(routable) > 0 {
		require.True(e, slices.ContainsFunc(routable, func(g uverbs.GID) bool { return g.Addr == chosen }),
			"%s was chosen", chosen)
	}
	foreign := netip.MustParseAddr("203.0.113.77")
	rig.Refused(e, rig.Err(create(uverbs.QPConfig{Source: foreign})), uverbs.ErrUnreachable, foreign.String(),
		gids[0].Addr.String())
	rig.Refused(e, rig.Err(create(uverbs.QPConfig{GIDIndex: uverbs.Set(1 << 20)})), uverbs.ErrUnreachable, "index")
}

// A queue cannot close while a device delivers into it.
func deviceNotify(e *env) {
	q := rig.Must(eventq.New[uverbs.Event](4))(e)
	require.NoError(e, e.a.Dev.Notify(q))
	require.NoError(e, e.b.Dev.Notify(q))
	rig.Refused(e, e.a.Dev.Notify(nil), uverbs.ErrInvalid)
	e.a.Dev.StopNotify(q)
	rig.Refused(e, q.Close(), eventq.ErrBusy, e.target.Peer)
	require.NoError(e, e.b.Dev.Close())
	require.NoError(e, q.Close())
	rig.Refused(e, e.a.Dev.Notify(q), eventq.ErrClosed)
}

func deviceMarkLost(e *env) {
	events := e.a.Events()
	x, _ := e.pair(uverbs.QPConfig{})
	waiter := startWaiter(e, x.RecvCQ)
	e.a.Dev.MarkLost()
	require.Same(e, e.a.Dev, rig.AwaitEvent(e, events, uverbs.EventDeviceLost).Device)
	for _, err := range []error{
		rig.Await(e, waiter), rig.Err(x.Dev.AllocPD()), x.QP.PostRecv(1), x.Try(func(b uverbs.Batch) { b.Send(1, 0) }),
		rig.Err(x.SendCQ.Poll(make([]uverbs.Completion, 1))),
	} {
		rig.Refused(e, err, uverbs.ErrDeviceLost, e.target.Device)
	}
	require.NoError(e, x.QP.Close())
}
