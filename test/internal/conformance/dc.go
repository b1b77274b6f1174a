package conformance

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func dcTests() []test {
	const dc = uverbs.FeatureDC
	return []test{
		on(dc, "AnyToAny", dcAnyToAny),
		on(dc, "RDMA", dcRDMA),
		on(dc, "WrongKey", dcWrongKey),
		on(dc, "TargetStates", dcTargetStates),
	}
}

func activated(e *env, end *rig.End) *rig.End {
	e.Helper()
	require.NoError(e, end.QP.Activate())
	return end
}

func dcInitiator(e *env) *rig.End {
	return activated(e, e.a.End(uverbs.QPConfig{Type: uverbs.DCInitiator, SendDepth: 4}))
}

func dcTarget(e *env, key uint64) *rig.End {
	srq := rig.Must(e.b.PD.CreateSRQ(uverbs.SRQConfig{Depth: 4}))(e)
	return e.b.End(uverbs.QPConfig{Type: uverbs.DCTarget, SRQ: srq, DCKey: key})
}

// dcPass passes one message, whose size depends on its id.
func dcPass(e *env, x, y *rig.End, dest uverbs.Dest, id uint64) {
	e.Helper()
	message := rig.Pattern(id, 1+int(id)*7%64)
	inbox := y.Inbox(id, len(message))
	x.Do(func(b uverbs.Batch) {
		b.To(dest)
		b.SendInline(id, 0, message)
	})
	require.Equal(e, len(message), y.Received(id).Len())
	rig.Same(e, message, inbox.Bytes())
}

func dcAnyToAny(e *env) {
	xs := []*rig.End{dcInitiator(e), dcInitiator(e)}
	ys := []*rig.End{activated(e, dcTarget(e, 0x0102030405060708)), activated(e, dcTarget(e, 9))}
	dests := []uverbs.Dest{xs[0].DestOf(ys[0]), xs[0].DestOf(ys[1])}
	for id := range uint64(40) { // each ring wraps
		dcPass(e, xs[id%2], ys[id/2%2], dests[id/2%2], id)
	}
}

func dcRDMA(e *env) {
	x := dcInitiator(e)
	requireOneSided(e, x, x.DestOf(activated(e, dcTarget(e, 7))))
}

func dcWrongKey(e *env) {
	x, y := dcInitiator(e), activated(e, dcTarget(e, 7))
	far, dest := y.Alloc(8, remoteAccess), x.DestOf(y)
	wrong := dest
	wrong.DCKey |= 1 << 63
	x.Post(func(b uverbs.Batch) {
		b.To(wrong)
		b.WriteInline(1, far.Remote(), 0, []byte("stranger"))
	})
	x.Failed(1, uverbs.OpWrite, uverbs.StatusRemoteAccess, uverbs.StatusRetriesExceeded)
	rig.Untouched(e, far.Bytes())

	// The target goes on serving, and the initiator can start again.
	require.NoError(e, x.QP.Reset())
	dcPass(e, activated(e, x), y, dest, 2)
}

func dcTargetStates(e *env) {
	rig.Refused(e, rig.Err(e.b.PD.CreateQP(uverbs.QPConfig{Type: uverbs.DCTarget, RecvCQ: e.b.CQ(uverbs.CQConfig{})})),
		uverbs.ErrInvalid, "SRQ")
	require.NoError(e, dcTarget(e, 1).QP.Close(), "a target that was never activated")

	x, y := dcInitiator(e), dcTarget(e, 1)
	rig.Refused(e, rig.Err(y.QP.Endpoint()), uverbs.ErrState, "activated")
	dest := x.DestOf(activated(e, y))
	require.Error(e, y.Try(func(b uverbs.Batch) { b.Send(1, 0) }))
	require.Error(e, y.QP.Modify(uverbs.QPAttr{RNRDelay: uverbs.Set(time.Millisecond)}))

	// The receive that a closed target had taken is reported.
	y.Recv(5)
	x.Do(func(b uverbs.Batch) {
		b.To(dest)
		b.Send(2, 0)
	})
	require.NoError(e, y.QP.Close())
	rig.Quiet(e, y.RecvCQ)
	require.Equal(e, []uint64{5}, y.QP.Config().SRQ.Discarded())
}
