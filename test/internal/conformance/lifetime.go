package conformance

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func lifetimeTests() []test {
	return []test{
		on(0, "Dependants", lifetimeDependants),
		on(0, "CloseTwice", lifetimeCloseTwice),
		on(0, "UseAfterClose", func(e *env) { lifetimeUseAfterClose(e, (*kit).closeEach) }),
		on(0, "UseAfterDeviceClose", func(e *env) {
			lifetimeUseAfterClose(e, func(k *kit) error { return k.Dev.Close() })
		}),
		on(0, "EachCloseReleases", lifetimeReleases).given(inKernel),
		on(uverbs.FeatureWrite, "CloseUnderTraffic", lifetimeCloseUnderTraffic),
		on(0, "TwoDevicesDoNotMix", lifetimeTwoDevices),
		on(uverbs.FeatureUD, "ZeroValues", lifetimeZeroValues),
	}
}

// A kit is one object of each kind that the device has, under a PD of its own.
type kit struct {
	*rig.End
	own     uverbs.Endpoint
	mr      *uverbs.MR
	srq     *uverbs.SRQ
	objects []io.Closer // dependants first
}

func newKit(e *env) *kit {
	e.Helper()
	h := e.a.WithNewPD()
	k := &kit{End: h.End(uverbs.QPConfig{Type: e.kind}), mr: h.Alloc(64, 0)}
	k.objects = []io.Closer{k.QP, k.mr}
	if e.does(endpoints) {
		k.ConnectTo(k.End, uverbs.ConnectOptions{})
		if k.own = k.Endpoint(); k.Dest.AH != nil {
			k.objects = append(k.objects, k.Dest.AH)
		} else {
			k.objects = append(k.objects, k.DestOf(k.End).AH)
		}
	} else {
		peer := h.End(uverbs.QPConfig{})
		rig.Connect(k.End, peer, uverbs.ConnectOptions{})
		k.objects = append(k.objects, k.Conn, peer.Conn, peer.QP, peer.SendCQ, peer.RecvCQ)
	}
	if e.has(uverbs.FeatureSRQ) {
		k.srq = rig.Must(h.PD.CreateSRQ(uverbs.SRQConfig{}))(e)
		k.objects = append(k.objects, k.srq)
	}
	if e.has(uverbs.FeatureWindows) {
		k.objects = append(k.objects, rig.Must(h.PD.AllocMW(uverbs.MWType1))(e))
	}
	k.objects = append(k.objects, k.SendCQ, k.RecvCQ, h.PD)
	return k
}

func (k *kit) closeEach() (err error) {
	for _, object := range k.objects {
		err = errors.Join(err, object.Close())
	}
	return err
}

func lifetimeDependants(e *env) {
	k := newKit(e)
	rig.Refused(e, k.SendCQ.Close(), uverbs.ErrBusy, k.SendCQ.String(), k.QP.String())
	rig.Refused(e, k.RecvCQ.Close(), uverbs.ErrBusy, k.QP.String())
	rig.Refused(e, k.PD.Close(), uverbs.ErrBusy, k.QP.String(), k.mr.String())
	if e.does(endpoints) {
		rig.Refused(e, k.PD.Close(), uverbs.ErrBusy, "AH")
	}
	k.Ping()
}

// The kernel has given the handles to other objects by the second Close.
func lifetimeCloseTwice(e *env) {
	first := newKit(e)
	var closers sync.WaitGroup
	for range 3 {
		closers.Go(func() { assert.NoError(e, first.closeEach()) })
	}
	closers.Wait()
	second := newKit(e)
	requireKept(e, func() { require.NoError(e, first.closeEach()) })
	second.Ping()
	require.NoError(e, e.a.Dev.Close())
	require.NoError(e, e.a.Dev.Close())
	require.NoError(e, second.closeEach())
}

func lifetimeUseAfterClose(e *env, closeAll func(*kit) error) {
	k := newKit(e)
	ctx, cs, own := context.Background(), make([]uverbs.Completion, 1), k.own
	require.NoError(e, closeAll(k))
	errs := []error{
		k.Try(func(b uverbs.Batch) { b.Send(1, 0) }), k.QP.PostRecv(1), k.QP.PostRecvs(make([]uverbs.Recv, 1)),
		rig.Err(k.QP.Endpoint()), rig.Err(k.QP.Query()), rig.Err(k.QP.Drain(ctx)), k.QP.Reset(), k.QP.Activate(),
		k.QP.Connect(own, uverbs.ConnectOptions{}), k.QP.Modify(uverbs.QPAttr{}), k.QP.Join(uverbs.Path{}),
		rig.Err(k.SendCQ.Poll(cs)), rig.Err(k.SendCQ.Wait(ctx, cs)), rig.Err(k.SendCQ.Next(ctx)), k.SendCQ.Resize(8),
		k.mr.Reregister(uverbs.MRChange{}), k.mr.Prefetch(0, 1), rig.Err(uverbs.NewPool(k.mr, 1)),
		rig.Err(k.PD.Alloc(1, 0)), rig.Err(k.PD.CreateAH(own.Path())), rig.Err(k.PD.AllocMW(uverbs.MWType1)),
		rig.Err(k.PD.CreateSRQ(uverbs.SRQConfig{})),
		rig.Err(e.a.PD.CreateQP(uverbs.QPConfig{Type: e.kind, SendCQ: k.SendCQ})),
	}
	if k.srq != nil {
		errs = append(errs, k.srq.PostRecv(1), k.srq.SetLimit(1), k.srq.Resize(8), rig.Err(k.srq.Query()))
	}
	require.NoError(e, k.Dev.Close())
	errs = append(errs, rig.Err(k.Dev.AllocPD()), rig.Err(k.Dev.CreateCQ(uverbs.CQConfig{})), rig.Err(k.Dev.Port(1)),
		rig.Err(k.Dev.GIDs()))
	for _, err := range errs {
		rig.Refused(e, err, uverbs.ErrClosed, e.target.Device, "closed")
		require.ErrorIs(e, err, net.ErrClosed)
	}
	rig.Refused(e, rig.Err(k.mr.Remote().MarshalBinary()), uverbs.ErrClosed, "closed")
	require.Nil(e, k.mr.Bytes())
	k.mr.Clear()
	rig.Await(e, k.SendCQ.Ready())
}

// Objects give back what they hold when they close, not only with their device.
func lifetimeReleases(e *env) {
	require.NoError(e, newKit(e).closeEach()) // a provider may keep what it shares between objects
	checkLeaks(e.T, e.target)
	for range 3 {
		require.NoError(e, newKit(e).closeEach())
	}
}

// Close excludes the doorbells and polls of other goroutines.
func lifetimeCloseUnderTraffic(e *env) {
	for range 5 {
		x, _ := e.pair(uverbs.QPConfig{})
		cs, flowing := make([]uverbs.Completion, 4), make(chan struct{})
		announce := sync.OnceFunc(func() { close(flowing) })
		poster := rig.Go(func() error {
			for {
				if err := x.Try(writeNothing(0, 1)); errors.Is(err, uverbs.ErrQueueFull) {
					pause()
				} else if err != nil {
					return err
				}
			}
		})
		poller := rig.Go(func() (err error) {
			for ; err == nil; announce() {
				_, err = x.SendCQ.Wait(e.Context(), cs)
			}
			return err
		})
		rig.Await(e, flowing)
		require.NoError(e, x.QP.Close())
		require.NoError(e, x.SendCQ.Close())
		rig.Refused(e, rig.Await(e, poster), uverbs.ErrClosed)
		rig.Refused(e, rig.Await(e, poller), uverbs.ErrClosed)
	}
}

func lifetimeTwoDevices(e *env) {
	foreign := e.b.CQ(uverbs.CQConfig{})
	rig.Refused(e, rig.Err(e.a.PD.CreateQP(uverbs.QPConfig{Type: e.kind, SendCQ: foreign})), uverbs.ErrInvalid,
		"Device")
	require.NoError(e, foreign.Close())
	require.NoError(e, e.a.PD.Close())
}

// An argument that no device made is refused.
func lifetimeZeroValues(e *env) {
	x, _ := rig.Pair(e.a, e.b, uverbs.QPConfig{Type: uverbs.UD})
	for _, err := range []error{
		rig.Err(x.PD.CreateQP(uverbs.QPConfig{Type: e.kind, SendCQ: new(uverbs.CQ)})),
		rig.Err(x.PD.RegisterDeviceMemory(new(uverbs.DeviceMemory), 0, 1, 0)),
		x.Alloc(1, 0).Reregister(uverbs.MRChange{PD: new(uverbs.PD)}),
		x.Try(func(b uverbs.Batch) { b.To(uverbs.Dest{AH: new(uverbs.AH)}) }),
		x.Dev.Notify(new(eventq.Queue[uverbs.Event])),
		rig.Err(uverbs.NewPool(new(uverbs.MR), 1)),
	} {
		rig.Refused(e, err, uverbs.ErrInvalid, "zero")
	}
	for _, err := range []error{x.Dev.Notify(nil), rig.Err(uverbs.NewPool(nil, 1)), rig.Err(x.QP.ReplyPath(nil, nil))} {
		rig.Refused(e, err, uverbs.ErrInvalid, "nil")
	}
	x.Ping()
}
