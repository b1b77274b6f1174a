//go:build integration && linux

package rdmacm

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// far is where servers listen: across the veth pair, or on the card's one port.
func far() guest.End {
	if guest.OnVeth() {
		return guest.B
	}
	return guest.A
}

// checkLeaks allows the CQ that the mlx5 driver makes for itself with the first QP.
func checkLeaks(t *testing.T) {
	t.Helper()
	guest.CheckLeaks(t, "mlx5_0 cq")
}

func at(ip netip.Addr, port uint16) string { return netip.AddrPortFrom(ip, port).String() }

func listen(t *testing.T, address string, cfg rdmacm.Config) *rdmacm.Listener {
	t.Helper()
	l := rig.Must(rdmacm.Listen(t.Context(), address, cfg))(t)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

func endOn(t *testing.T, route rdmacm.Route, cfg uverbs.QPConfig) *rig.End {
	t.Helper()
	cfg.Port = route.Port
	return rig.Open(t, route.Device, netip.Addr{}).End(cfg)
}

// side is one end of a connection.
type side struct {
	*rig.End
	conn *rdmacm.Conn
}

func resolve(t *testing.T, address string, cfg rdmacm.Config) side {
	t.Helper()
	conn := rig.Must(rdmacm.Resolve(rig.Context(t), address, cfg))(t)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	return side{endOn(t, conn.Route(), uverbs.QPConfig{}), conn}
}

func (s side) connect(t *testing.T, params rdmacm.Params) <-chan error {
	ctx := rig.Context(t)
	return rig.Go(func() error { return s.conn.Connect(ctx, s.QP, params) })
}

func next(t *testing.T, l *rdmacm.Listener) *rdmacm.Request {
	t.Helper()
	req := rig.Must(l.Next(rig.Context(t)))(t)
	t.Cleanup(func() { require.NoError(t, req.Close()) })
	return req
}

func accept(t *testing.T, req *rdmacm.Request, cfg uverbs.QPConfig, params rdmacm.Params) side {
	t.Helper()
	end := endOn(t, req.Route(), cfg)
	conn := rig.Must(req.Accept(rig.Context(t), end.QP, params))(t)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	return side{end, conn}
}

// join connects client through l, and checks that messages pass both ways.
func join(t *testing.T, l *rdmacm.Listener, client side, params rdmacm.Params) (server side) {
	t.Helper()
	connected := client.connect(t, params)
	server = accept(t, next(t, l), uverbs.QPConfig{}, params)
	require.NoError(t, rig.Await(t, connected))
	client.Peer, server.Peer = server.End, client.End
	client.Ping()
	server.Ping()
	return server
}

func pair(t *testing.T) (client, server side) {
	t.Helper()
	l := listen(t, at(far().IPv4, 0), rdmacm.Config{})
	client = resolve(t, l.Addr().String(), rdmacm.Config{})
	return client, join(t, l, client, rdmacm.Params{})
}

func padded(data string, n int) []byte { return append([]byte(data), make([]byte, n-len(data))...) }
