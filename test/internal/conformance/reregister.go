package conformance

import (
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func reregisterAccess(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	mr := y.Filled(1, 5000, uverbs.AccessLocalWrite)
	before := mr.Local()
	rig.Refused(e, mr.Reregister(uverbs.MRChange{}), uverbs.ErrInvalid)
	require.NoError(e, mr.Reregister(uverbs.MRChange{Access: uverbs.Set(remoteAccess)}))
	rig.Same(e, rig.Pattern(1, 5000), mr.Bytes())
	exchange(e, x, mr.Remote(), mr.Bytes())
	rig.Refused(e, y.QP.PostRecv(1, before), uverbs.ErrClosed, "re-registered")

	require.NoError(e, mr.Reregister(uverbs.MRChange{Access: uverbs.Set(uverbs.AccessRemoteRead)}))
	require.Equal(e, uverbs.AccessRemoteRead, mr.Access())
	requireWriteDenied(e, x, mr.Remote(), mr.Bytes())
}

// A kernel may refuse to make writable the pages that it pinned read-only.
func reregisterReadOnly(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	mr := y.Filled(1, 5000, uverbs.AccessRemoteRead)
	if err := mr.Reregister(uverbs.MRChange{Access: uverbs.Set(remoteAccess)}); err == nil {
		exchange(e, x, mr.Remote(), mr.Bytes())
	} else {
		rig.Refused(e, err, uverbs.ErrNotSupported, "read-only")
	}
	to := x.Alloc(mr.Len(), 0)
	x.Do(func(b uverbs.Batch) { b.Read(1, mr.Remote(), 0, to.Local()) })
	rig.Same(e, mr.Bytes(), to.Bytes())
}

func reregisterPD(e *env) {
	first := e.b.WithNewPD()
	mr := first.Alloc(5000, remoteAccess)
	stranger, _ := rig.Pair(e.a, first, uverbs.QPConfig{})
	x, _ := e.pair(uverbs.QPConfig{})
	require.NoError(e, mr.Reregister(uverbs.MRChange{PD: e.b.PD}))
	exchange(e, x, mr.Remote(), mr.Bytes())
	requireWriteDenied(e, stranger, mr.Remote(), mr.Bytes())
	require.NoError(e, stranger.Peer.QP.Close())
	require.NoError(e, first.PD.Close())
	rig.Refused(e, e.b.PD.Close(), uverbs.ErrBusy, mr.String())
	rig.Refused(e, mr.Reregister(uverbs.MRChange{PD: first.PD}), uverbs.ErrClosed)
	rig.Refused(e, mr.Reregister(uverbs.MRChange{PD: e.a.PD}), uverbs.ErrInvalid, "Device")
}

func reregisterMemory(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	old, replacement := make([]byte, 5000), make([]byte, 20000)
	mr := rig.Must(y.PD.Register(old, remoteAccess))(e)
	require.NoError(e, mr.Reregister(uverbs.MRChange{Buffer: replacement}))
	require.Equal(e, len(replacement), mr.Len())
	exchange(e, x, mr.Remote(), replacement)
	rig.Untouched(e, old)
}
