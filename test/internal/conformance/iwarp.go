package conformance

import (
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// These tests stand in for those that iWARP's rules leave out of the other subjects.
func iwarpTests() []test {
	return allGiven(overTCP, []test{
		on(0, "Addresses", iwarpAddresses),
		on(0, "OnlyByConnectionManager", iwarpOnlyByCM),
		on(0, "ReadBuffer", iwarpReadBuffer),
		on(0, "RemoteAccess", iwarpRemoteAccess),
		on(0, "StaleKey", iwarpStaleKey),
		on(0, "NoReceive", iwarpNoReceive),
		on(0, "ShortReceive", iwarpShortReceive),
		on(0, "BufferClosed", iwarpBufferClosed),
		on(0, "PostAfterFailure", iwarpPostAfterFailure),
		on(0, "FlushWakes", iwarpFlushWakes),
	})
}

// awaitEnd returns once both ends know that their connection has ended.
func awaitEnd(e *env, x *rig.End) {
	e.Helper()
	rig.Await(e, x.Conn.Done())
	rig.Await(e, x.Peer.Conn.Done())
}

func iwarpAddresses(e *env) {
	require.True(e, e.a.Dev.Attributes().IWARP)
	gids := rig.Must(e.a.Dev.GIDs())(e)
	require.NotEmpty(e, gids)
	for _, g := range gids {
		require.Equal(e, uverbs.GIDIWARP, g.Type)
		require.NotEmpty(e, g.Netdev())
	}
	x, y := e.pair(uverbs.QPConfig{})
	own := x.Conn.Route().Local.Addr().WithZone("")
	require.True(e, slices.ContainsFunc(gids, func(g uverbs.GID) bool { return g.Addr == own }))
	var about *uverbs.QPError
	require.ErrorAs(e, y.QP.Reset(), &about)
	require.Equal(e, uverbs.Peer{Addr: own}, about.Peer)
}

func iwarpOnlyByCM(e *env) {
	x, y := e.a.End(uverbs.QPConfig{}), e.b.End(uverbs.QPConfig{})
	rts := uverbs.QPAttr{State: uverbs.Set(uverbs.StateRTS), Path: uverbs.Set(uverbs.Path{}), MaxReads: uverbs.Set(1)}
	for _, err := range []error{
		rig.Err(x.QP.Endpoint()), x.QP.Connect(uverbs.Endpoint{}, uverbs.ConnectOptions{}), x.QP.Reset(),
		x.QP.Modify(uverbs.QPAttr{State: uverbs.Set(uverbs.StateRTR)}), x.QP.Modify(rts),
	} {
		rig.Refused(e, err, uverbs.ErrNotSupported, "iWARP", "rdmacm")
	}
	rig.Refused(e, x.Try(func(b uverbs.Batch) { b.Send(1, 0) }), uverbs.ErrState, "INIT")
	rig.Refused(e, rig.Err(x.PD.CreateAH(uverbs.Path{GID: e.b.Source})), uverbs.ErrNotSupported, "iWARP")
	rig.Connect(x, y, uverbs.ConnectOptions{})
	require.Equal(e, uverbs.StateRTS, x.State())
	rig.Refused(e, x.QP.Modify(uverbs.QPAttr{State: uverbs.Set(uverbs.StateSQD)}), uverbs.ErrNotSupported, "SQD")
	x.Ping()
}

// siw would let both of these reads pass, and a card neither.
func iwarpReadBuffer(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	from, plain, sink := y.Filled(1, 64, remoteAccess).Remote(), x.Alloc(64, 0), x.Sink(64)
	rig.Refused(e, x.Try(func(b uverbs.Batch) { b.Read(1, from, 0, plain.Local()) }), uverbs.ErrInvalid,
		"AccessRemoteWrite")
	rig.Refused(e, x.Try(func(b uverbs.Batch) { b.Read(1, from, 0, scattered(sink, 2, 8)...) }), uverbs.ErrInvalid,
		"MaxReadSGE")
	x.Ping()
}

func iwarpRemoteAccess(e *env) {
	const size = 64
	memory := rig.Pattern(1, 2*size)
	register := func(h *rig.Host, access uverbs.Access) uverbs.Remote {
		return rig.Must(h.PD.Register(memory[:size], access))(e).Remote()
	}
	good, to := register(e.b, remoteAccess), e.a.Sink(size)
	for _, remote := range []uverbs.Remote{
		uverbs.NewRemote(good.Addr(), size, good.Key()^0x5a5a5a), uverbs.NewRemote(good.Addr()+1, size, good.Key()),
		register(e.b, uverbs.AccessLocalWrite), register(e.b.WithNewPD(), remoteAccess),
	} {
		reader, _ := e.pair(uverbs.QPConfig{})
		reader.Post(func(b uverbs.Batch) { b.Read(1, remote, 0, to.Local()) })
		reader.Failed(1, uverbs.OpRead, uverbs.StatusFlushed, uverbs.StatusRemoteAccess)
		rig.Untouched(e, to.Bytes())
		writer, _ := e.pair(uverbs.QPConfig{})
		requireWriteDenied(e, writer, remote, memory)
	}
}

// With FreshIOVA an old descriptor is refused, whether or not the address can change.
func iwarpStaleKey(e *env) {
	buf := make([]byte, 3000)
	first := fresh(e, e.b, buf, remoteAccess)
	old := first.Remote()
	require.NoError(e, first.Close())
	x, _ := e.pair(uverbs.QPConfig{})
	exchange(e, x, fresh(e, e.b, buf, remoteAccess).Remote(), buf)
	requireWriteDenied(e, x, old, buf)
	if !e.does(anyIOVA) {
		rig.Refused(e, rig.Err(e.b.PD.CreateMR(uverbs.MRConfig{Size: 8, IOVA: uverbs.Set[uint64](0)})),
			uverbs.ErrNotSupported, "IOVA")
	}
}

func iwarpNoReceive(e *env) {
	x, _ := e.pair(uverbs.QPConfig{})
	x.Recv(1)
	x.Post(func(b uverbs.Batch) { b.Send(2, 0) })
	x.Failed(1, uverbs.OpRecv, uverbs.StatusFlushed)
	awaitEnd(e, x)
}

func iwarpShortReceive(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	to := y.Alloc(64, 0)
	y.Recv(1, to.Section(0, 63))
	x.Post(func(b uverbs.Batch) { b.Send(2, 0, x.Filled(1, 64, 0).Local()) })
	y.Failed(1, uverbs.OpRecv, uverbs.StatusLocalLength)
	awaitEnd(e, x)
	rig.Untouched(e, to.Bytes()[63:])
}

func iwarpBufferClosed(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	inbox := y.Inbox(1, 64)
	memory := inbox.Bytes()
	require.NoError(e, inbox.Close())
	x.Post(func(b uverbs.Batch) { b.SendInline(2, 0, []byte("late")) })
	y.Failed(1, uverbs.OpRecv, uverbs.StatusLocalProtection, uverbs.StatusGeneral)
	awaitEnd(e, x)
	rig.Untouched(e, memory)
}

// What is posted after the failure comes back, round and round the rings, signalled or not.
func iwarpPostAfterFailure(e *env) {
	const depth = 4
	x, y := e.pair(uverbs.QPConfig{SendDepth: depth, RecvDepth: depth})
	require.NoError(e, y.Conn.Close())
	for _, end := range []*rig.End{x, y} {
		for id := range uint64(3 * depth) {
			end.Recv(id)
			end.Failed(id, uverbs.OpRecv, uverbs.StatusFlushed)
			end.Post(func(b uverbs.Batch) { b.Send(id, uverbs.Unsignaled*uverbs.Flags(id%2)) })
			end.Failed(id, uverbs.OpSend, uverbs.StatusFlushed)
		}
		rig.Quiet(e, end.SendCQ, end.RecvCQ)
	}
}

// A completion that is made in software wakes a sleeper.
func iwarpFlushWakes(e *env) {
	x, _ := e.pair(uverbs.QPConfig{})
	x.Move(uverbs.StateError)
	waiter := startWaiter(e, x.SendCQ)
	x.Post(func(b uverbs.Batch) { b.Send(1, 0) })
	require.NoError(e, rig.Await(e, waiter))
}
