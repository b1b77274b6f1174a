package conformance

import (
	"errors"
	"os"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func unsupportedTests() []test {
	return []test{on(0, "Features", unsupportedFeatures), on(uverbs.FeatureReregister, "Changes", unsupportedChanges)}
}

// A change that the driver lacks is refused, and leaves the object as it was.
func unsupportedChanges(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	mr := y.Alloc(64, remoteAccess)
	if !e.does(reregisterBuffer) {
		rig.Refused(e, mr.Reregister(uverbs.MRChange{Buffer: make([]byte, 128)}), uverbs.ErrNotSupported, e.target.Peer)
	}
	if !e.does(pauseSends) {
		rig.Refused(e, x.QP.Modify(uverbs.QPAttr{State: uverbs.Set(uverbs.StateSQD)}), uverbs.ErrNotSupported,
			e.target.Device)
	}
	exchange(e, x, mr.Remote(), mr.Bytes())
}

// Every way to ask for a lacking feature is refused by name, and does no harm.
func unsupportedFeatures(e *env) {
	x, _ := e.pair(uverbs.QPConfig{})
	ways := waysToAsk(e, x)
	for feature := uverbs.Features(1); feature&allFeatures != 0; feature <<= 1 {
		require.Contains(e, ways, feature, "the suite has no way to ask for %s", feature)
		if e.has(feature) {
			continue
		}
		for _, ask := range ways[feature] {
			err := ask()
			rig.Refused(e, err, uverbs.ErrNotSupported, feature.String(), e.target.Device)
			require.ErrorIs(e, err, errors.ErrUnsupported)
		}
	}
	x.Ping()
}

func waysToAsk(e *env, x *rig.End) map[uverbs.Features][]func() error {
	dev, pd, mr := x.Dev, x.PD, x.Alloc(64, 0)
	remote, cs := mr.Remote(), make([]uverbs.Completion, 1)
	qp := func(kind uverbs.QPType) func() error {
		return func() error { return rig.Err(pd.CreateQP(uverbs.QPConfig{Type: kind, SendCQ: x.SendCQ})) }
	}
	access := func(a uverbs.Access) func() error { return func() error { return rig.Err(pd.Alloc(64, a)) } }
	post := func(build func(uverbs.Batch)) func() error { return func() error { return x.Try(build) } }
	flag := func(f uverbs.Flags) func() error { return post(func(b uverbs.Batch) { b.Send(1, f) }) }
	createSRQ := func() (*uverbs.SRQ, error) { return pd.CreateSRQ(uverbs.SRQConfig{}) }
	return map[uverbs.Features][]func() error{
		uverbs.FeatureScatterToCQE: {func() error {
			return rig.Err(pd.CreateQP(uverbs.QPConfig{Type: e.kind, SendCQ: x.SendCQ, ScatterToCQE: true}))
		}},
		uverbs.FeatureUnsolicitedWrites: {func() error {
			return rig.Err(pd.CreateQP(uverbs.QPConfig{Type: e.kind, SendCQ: x.SendCQ, UnsolicitedWrites: true}))
		}},
		uverbs.FeatureImmediate: {
			post(func(b uverbs.Batch) { b.SendImm(1, 2, 0) }), post(func(b uverbs.Batch) { b.WriteImm(1, remote, 2, 0) }),
			post(func(b uverbs.Batch) { b.SendImmInline(1, 2, 0, []byte("x")) }),
		},
		uverbs.FeatureRC:  {qp(uverbs.RC)},
		uverbs.FeatureUC:  {qp(uverbs.UC)},
		uverbs.FeatureUD:  {qp(uverbs.UD)},
		uverbs.FeatureSRD: {qp(uverbs.SRD)},
		uverbs.FeatureXRC: {qp(uverbs.XRCSend), qp(uverbs.XRCRecv),
			func() error { return rig.Err(dev.OpenXRCDomain(nil)) }},
		uverbs.FeatureDC:        {qp(uverbs.DCInitiator), qp(uverbs.DCTarget)},
		uverbs.FeatureRawPacket: {qp(uverbs.RawPacket)},
		uverbs.FeatureRead: {access(uverbs.AccessRemoteRead),
			post(func(b uverbs.Batch) { b.Read(1, remote, 0, mr.Local()) })},
		uverbs.FeatureWrite: {access(uverbs.AccessRemoteWrite),
			post(func(b uverbs.Batch) { b.Write(1, remote, 0, mr.Local()) })},
		uverbs.FeatureAtomics: {
			access(uverbs.AccessRemoteAtomic),
			post(func(b uverbs.Batch) { b.FetchAdd(1, remote, 1, 0, word(mr, 1)) }),
			post(func(b uverbs.Batch) { b.CompareSwap(1, remote, 0, 1, 0, word(mr, 1)) }),
		},
		uverbs.FeatureAtomicWrite: {post(func(b uverbs.Batch) { b.AtomicWrite(1, remote, 1, 0) })},
		uverbs.FeatureFlush: {access(uverbs.AccessFlushVisible),
			post(func(b uverbs.Batch) { b.Flush(1, remote, uverbs.FlushOptions{}, 0) })},
		uverbs.FeatureUnsignaled: {flag(uverbs.Unsignaled)},
		uverbs.FeatureFence:      {flag(uverbs.Fence)},
		uverbs.FeatureSolicited: {flag(uverbs.Solicited),
			func() error { return rig.Err(x.RecvCQ.WaitSolicited(rig.Context(e), cs)) }},
		uverbs.FeatureSRQ: {func() error { return rig.Err(createSRQ()) }},
		uverbs.FeatureSRQResize: waysIf(e.has(uverbs.FeatureSRQ), func() error {
			return rig.Must(createSRQ())(e).Resize(512)
		}),
		uverbs.FeatureCQEvents:     nil, // without it, a wait looks at the CQ on a timer
		uverbs.FeatureCQResize:     {func() error { return x.SendCQ.Resize(512) }},
		uverbs.FeatureCQModeration: {func() error { return x.SendCQ.Moderate(4, time.Microsecond) }},
		uverbs.FeatureTimestamps: {
			func() error { return rig.Err(dev.CreateCQ(uverbs.CQConfig{Timestamps: true})) },
			func() error { return rig.Err(dev.Now()) },
			func() error { return rig.Err(dev.Time(1)) },
		},
		uverbs.FeatureWindows: {
			access(uverbs.AccessBind),
			func() error { return rig.Err(pd.AllocMW(uverbs.MWType2)) },
			post(func(b uverbs.Batch) { b.Invalidate(1, remote.Key(), 0) }),
			post(func(b uverbs.Batch) { b.SendInvalidate(1, remote.Key(), 0) }),
		},
		uverbs.FeatureReregister:   {func() error { return mr.Reregister(uverbs.MRChange{PD: pd}) }},
		uverbs.FeatureOnDemand:     {access(uverbs.AccessOnDemand), func() error { return mr.Prefetch(0, 1) }},
		uverbs.FeatureDeviceMemory: {func() error { return rig.Err(dev.AllocMemory(64)) }},
		uverbs.FeatureDMABuf:       {func() error { return rig.Err(pd.RegisterDMABuf(os.Stdin, 0, 64, 0)) }},
		uverbs.FeatureMulticast: waysIf(e.has(uverbs.FeatureUD), func() error {
			ud := x.End(uverbs.QPConfig{Type: uverbs.UD})
			return ud.QP.Join(groupFor(e, ud))
		}),
		uverbs.FeatureTSO: {post(func(b uverbs.Batch) {
			b.SendTSO(1, make([]byte, 54), 1000, 0,
				mr.Local())
		})},
		uverbs.FeatureChecksum:     {flag(uverbs.Checksum)},
		uverbs.FeatureFlowSteering: {func() error { return rig.Err(x.QP.CreateFlow(uverbs.FlowRule{})) }},
	}
}

func waysIf(possible bool, ways ...func() error) []func() error {
	if possible {
		return ways
	}
	return nil
}
