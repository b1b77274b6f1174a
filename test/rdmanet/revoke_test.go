//go:build integration && linux

package rdmanet

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/rsocket"
	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// dialBare connects a bare QP to a listener, and returns the ring that the listener offers.
func dialBare(t *testing.T, l *rdmanet.Listener) (*rig.End, uverbs.Remote) {
	t.Helper()
	conn := rig.Must(rdmacm.Resolve(rig.Context(t), l.Addr().String(), rdmacm.Config{}))(t)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	end := rig.Open(t, conn.Route().Device, netip.Addr{}).End(uverbs.QPConfig{Port: conn.Route().Port})
	ring := end.Alloc(rsocket.MinRing+rsocket.TableSize, uverbs.AccessRemoteWrite)
	hello := rsocket.Memory{Recv: ring.Bytes(), Addr: ring.Remote().Addr(), Key: uint32(ring.Remote().Key())}.Hello()
	params := rdmacm.Params{PrivateData: hello.Marshal(), MaxReads: uverbs.Set(0)}
	require.NoError(t, conn.Connect(rig.Context(t), end.QP, params))
	offer := rig.Must(rsocket.ParseHello(conn.PrivateData()))(t).First
	return end, uverbs.NewRemote(offer.Addr, int(offer.Length), uverbs.RemoteKey(offer.Key))
}

// Each connection is the process's only one, so rdmanet opens the device anew for it.
func TestStreamOldDescriptorReachesNoLaterConnection(t *testing.T) {
	l := listen(t, rdmanet.ListenConfig{})
	var old uverbs.Remote
	for round := range 3 {
		end, ring := dialBare(t, l)
		server := accept(t, l)
		end.Do(func(b uverbs.Batch) { b.WriteInline(1, ring, 0, []byte("good")) })
		if round > 0 {
			// The new key stands for an old one that the device has handed out again.
			stale := uverbs.NewRemote(old.Addr(), old.Len(), ring.Key())
			end.Post(func(b uverbs.Batch) { b.WriteInline(2, stale, 0, []byte("late")) })
			end.Failed(2, uverbs.OpWrite, uverbs.StatusRemoteAccess)
			require.Greater(t, ring.Addr(), old.Addr())
		}
		_ = server.Abort() // the refusal may have ended it already
		old = ring
	}
}
