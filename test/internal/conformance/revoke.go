package conformance

import (
	"errors"
	"math"
	"os"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/mrcache"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func fresh(e *env, h *rig.Host, buf []byte, access uverbs.Access) *uverbs.MR {
	e.Helper()
	return rig.Must(h.PD.CreateMR(uverbs.MRConfig{Buffer: buf, Access: access, FreshIOVA: true}))(e)
}

// Memory of every kind and at any offset works under a fresh address, for a peer and locally.
func memoryFreshIOVA(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	page := os.Getpagesize()
	for _, cfg := range []uverbs.MRConfig{
		{Size: 100},
		{Size: 5000, Placement: uverbs.OffHeap},
		{Size: 2<<20 + 5000, Placement: uverbs.HugePages},
		{Buffer: mapPages(e, 2)[page-1:][:100]},
		{Buffer: mapPages(e, 6)[77:]},
	} {
		cfg.Access, cfg.FreshIOVA = remoteAccess, true
		mr, err := y.PD.CreateMR(cfg)
		if cfg.Placement == uverbs.HugePages && e.target.Foreign && errors.Is(err, syscall.ENOMEM) {
			continue
		}
		require.NoError(e, err)
		size := min(mr.Len(), 6*page)
		tail := mr.Section(mr.Len()-size, size)
		exchange(e, x, tail.Remote(), tail.Bytes())
		inbox := x.Inbox(1, 90)
		y.Do(func(b uverbs.Batch) { b.Send(2, 0, mr.Section(mr.Len()-90, 90)) })
		rig.Same(e, mr.Bytes()[mr.Len()-90:], x.Received(1).Payload(inbox.Bytes()))
		require.NoError(e, mr.Close())
	}
}

// requireStale shows that old does not reach the memory of later. It tries the
// old address under the later key, as if the device had reused the key. So the
// test does not depend on whether it has.
func requireStale(e *env, old, later uverbs.Remote, memory []byte) {
	e.Helper()
	for _, key := range []uverbs.RemoteKey{old.Key(), later.Key()} {
		x, _ := e.pair(uverbs.QPConfig{}) // a refusal ends the QP
		exchange(e, x, later, memory)
		clear(memory)
		requireWriteDenied(e, x, uverbs.NewRemote(old.Addr(), old.Len(), key), memory)
	}
}

func freshIOVARevokes(e *env) {
	buf := make([]byte, 3000)
	// A card's keys outlive the Device that they were made through.
	other := rig.OpenOn(e, e.b.Dev.Host(), e.target.Peer, e.target.PeerSource)
	ofClosedDevice := fresh(e, other, buf, remoteAccess).Remote()
	require.NoError(e, other.Dev.Close())
	first := fresh(e, e.b, buf, remoteAccess)
	old := first.Remote()
	requireStale(e, ofClosedDevice, old, buf)

	require.NoError(e, first.Close())
	requireStale(e, old, fresh(e, e.b, buf, remoteAccess).Remote(), buf)
	// By default the address does recur.
	require.Equal(e, rig.Must(e.b.PD.Register(buf, 0))(e).Remote().Addr(),
		rig.Must(e.b.PD.Register(buf, 0))(e).Remote().Addr())
}

func newCache(e *env, h *rig.Host) *mrcache.Cache {
	e.Helper()
	cache := rig.Must(mrcache.New(h.PD, mrcache.Config{Mappings: mrcache.Manual}))(e)
	e.Cleanup(func() { require.NoError(e, cache.Close()) })
	return cache
}

// released returns the descriptor of a region that has been given back.
func released(e *env, cache *mrcache.Cache, buf []byte, access uverbs.Access) uverbs.Remote {
	e.Helper()
	region := rig.Must(cache.Acquire(buf, access))(e)
	defer region.Release()
	return region.Remote()
}

func cacheRevokes(e *env) {
	cache, buf := newCache(e, e.b), make([]byte, 3000)
	old := released(e, cache, buf, remoteAccess)
	x, _ := e.pair(uverbs.QPConfig{})
	exchange(e, x, old, buf) // Release alone revokes nothing
	cache.Invalidate(buf)
	requireStale(e, old, released(e, cache, buf, remoteAccess), buf)
}

func reregisterFreshIOVA(e *env) {
	buf := make([]byte, 3000)
	mr := fresh(e, e.b, buf, remoteAccess)
	for range 2 {
		old := mr.Remote()
		require.NoError(e, mr.Reregister(uverbs.MRChange{Buffer: buf}))
		requireStale(e, old, mr.Remote(), buf)
	}
	address := mr.Remote().Addr()
	require.NoError(e, mr.Reregister(uverbs.MRChange{Access: uverbs.Set(uverbs.AccessRemoteRead)}))
	require.Equal(e, address, mr.Remote().Addr())
}

// A peer still reaches a buffer that was put back. Closing the MR wakes a waiter.
func poolRevokesNothing(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	mr := y.Alloc(64, remoteAccess)
	pool := rig.Must(uverbs.NewPool(mr, 64))(e)
	first := rig.Must(pool.Wait(rig.Context(e)))(e)
	remote := first.Local().Remote()
	require.NoError(e, pool.Put(first))
	exchange(e, x, remote, rig.Must(pool.Wait(rig.Context(e)))(e).Bytes())

	ctx := rig.Context(e)
	waiter := rig.Go(func() error { return rig.Err(pool.Wait(ctx)) })
	require.NoError(e, mr.Close())
	rig.Refused(e, rig.Await(e, waiter), uverbs.ErrClosed, "wait for a buffer")
}

func windowKeysRecur(e *env) {
	w := openWindow(e, uverbs.MWType1)
	first := w.open(e)
	for range math.MaxUint8 {
		require.NotEqual(e, first.Key(), w.bind(w.middle, remoteAccess).Key())
	}
	require.Equal(e, first, w.bind(w.middle, remoteAccess))
	exchange(e, w.x, first, w.middle.Bytes())
}

func windowOverFreshIOVA(e *env) {
	for _, kind := range []uverbs.MWType{uverbs.MWType1, uverbs.MWType2} {
		w := openWindow(e, kind)
		w.mr = fresh(e, w.y.Host, make([]byte, 3*windowSize), uverbs.AccessBind|uverbs.AccessLocalWrite)
		w.middle = w.mr.Section(windowSize, windowSize)
		w.open(e)
		rig.Untouched(e, w.mr.Bytes()[:windowSize])
	}
}
