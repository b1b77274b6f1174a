//go:build integration && linux

package siw

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func listen(t *testing.T, host netip.Addr) *rdmanet.Listener {
	t.Helper()
	l := rig.Must(rdmanet.Listen("rdma", netip.AddrPortFrom(host, 0).String()))(t)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

// TCP would try for two minutes, which is more than rig.Await allows.
func TestSilentHostHoldsNobodyUp(t *testing.T) {
	guest.CheckLeaks(t)
	silent := listen(t, guest.B.IPv4).Addr().String()
	guest.Netem(t, "loss 100%", guest.B)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	closed := rig.Must(rdmacm.Resolve(ctx, silent, rdmacm.Config{}))(t)
	qp := rig.Open(t, guest.A.Device, netip.Addr{}).End(uverbs.QPConfig{}).QP
	before := guest.Sent(t, guest.A)
	dialled := rig.Go(func() error { return rig.Err(new(rdmanet.Dialer).DialRDMA(ctx, "rdma", silent)) })
	connected := rig.Go(func() error { return closed.Connect(t.Context(), qp, rdmacm.Params{}) })
	guest.Await(t, "both to send again", func() bool { return guest.Sent(t, guest.A) >= before+4 })

	own := rdmanet.Dialer{LocalAddr: netip.AddrPortFrom(guest.A.IPv4, 0)}
	require.NoError(t, rig.Must(own.DialRDMA(rig.Context(t), "rdma", listen(t, guest.A.IPv4).Addr().String()))(t).Abort())

	cancel()
	require.ErrorIs(t, rig.Await(t, dialled), context.Canceled)
	require.NoError(t, closed.Close())
	require.ErrorIs(t, rig.Await(t, connected), net.ErrClosed)
}

// The kernel would hold the Close until the request has its answer, and with it the listener in the same process.
func TestCloseBeforeTheAnswer(t *testing.T) {
	guest.CheckLeaks(t)
	l := rig.Must(rdmacm.Listen(t.Context(), netip.AddrPortFrom(guest.B.IPv4, 0).String(), rdmacm.Config{}))(t)
	defer l.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	dialled := rig.Go(func() error { return rig.Err(new(rdmanet.Dialer).DialRDMA(ctx, "rdma", l.Addr().String())) })
	request := rig.Must(l.Next(rig.Context(t)))(t)
	defer request.Close()
	cancel()
	require.ErrorIs(t, rig.Await(t, dialled), context.Canceled)
	require.Contains(t, guest.Run(t, "rdma", "resource", "show", "cm_id", "link", guest.A.Device+"/1"), "state CONNECT")
}

func TestPortsAreTCPs(t *testing.T) {
	guest.Require(t)
	taken := rig.Must(net.Listen("tcp", netip.AddrPortFrom(guest.B.IPv4, 0).String()))(t)
	defer taken.Close()
	rig.Refused(t, rig.Err(rdmanet.Listen("rdma", taken.Addr().String())), syscall.EADDRINUSE, "port")
}

// TCP has half of the few ports that there are.
func TestAFreePortIsFreeForTCPToo(t *testing.T) {
	guest.CheckLeaks(t)
	const setting, first, ports = "/proc/sys/net/ipv4/ip_local_port_range", 20000, 64
	before := rig.Must(os.ReadFile(setting))(t)
	defer func() { require.NoError(t, os.WriteFile(setting, before, 0)) }()
	require.NoError(t, os.WriteFile(setting, fmt.Append(nil, first, first+ports-1), 0))
	for port := first; port < first+ports; port += 2 {
		taken := rig.Must(net.Listen("tcp", fmt.Sprint(":", port)))(t)
		t.Cleanup(func() { require.NoError(t, taken.Close()) })
	}
	for range 6 {
		l := listen(t, guest.B.IPv4)
		client := rig.Must(rdmanet.Dial("rdma", l.Addr().String()))(t)
		server := rig.Must(l.AcceptRDMA(rig.Context(t)))(t)
		require.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
		require.NoError(t, errors.Join(client.Abort(), server.Abort(), l.Close()))
	}
}

// A write completes once TCP has it, so Close has to ask the peer.
func TestCloseKnowsWhatHasArrived(t *testing.T) {
	guest.CheckLeaks(t)
	l, data := listen(t, guest.B.IPv4), rig.Pattern(1, 100<<10)
	for impairment, arrives := range map[string]bool{"delay 100ms": true, "loss 100%": false} {
		dialer := rdmanet.Dialer{Options: rdmanet.Options{Linger: guest.Patience}}
		if !arrives {
			dialer.Linger = 200 * time.Millisecond
		}
		client := rig.Must(dialer.DialRDMA(rig.Context(t), "rdma", l.Addr().String()))(t)
		server := rig.Must(l.AcceptRDMA(rig.Context(t)))(t)
		off := guest.Netem(t, impairment, guest.A)
		rig.Must(client.Write(data[:100]))(t)
		if arrives {
			closed := rig.Go(func() error {
				if _, err := client.Write(data[100:]); err != nil {
					return err
				}
				return client.Close()
			})
			rig.Same(t, data, rig.Must(io.ReadAll(server))(t))
			require.NoError(t, rig.Await(t, closed))
		} else {
			require.ErrorContains(t, client.Close(), "not acknowledged")
		}
		off()
		require.NoError(t, server.Abort())
	}
}

// Programs that open the default device and trade Endpoints must not be given one that has none.
func TestOtherDevicesComeFirst(t *testing.T) {
	goverbs := guest.Binary(t, "goverbs")
	require.Contains(t, guest.Run(t, goverbs, "doctor"), "a stream over iWARP was verified")
	require.Equal(t, guest.A.Device, rig.Must(uverbs.RouteTo(guest.B.IPv4))(t).Device)

	guest.Run(t, "modprobe", "rdma_rxe")
	guest.Run(t, goverbs, "link", "add", "zrxe", guest.A.Link)
	defer guest.Run(t, goverbs, "link", "delete", "zrxe")
	guest.Await(t, "the route", func() bool { return rig.Must(uverbs.RouteTo(guest.B.IPv4))(t).Device == "zrxe" })
	dev := rig.Must(uverbs.Open(""))(t)
	require.NoError(t, dev.Close())
	require.Equal(t, "zrxe", dev.String())
}

func TestLinkAdd(t *testing.T) {
	goverbs := guest.Binary(t, "goverbs")
	guest.Run(t, goverbs, "link", "delete", guest.B.Device)
	guest.Run(t, goverbs, "link", "add", "-type", "siw", guest.B.Device, guest.B.Link)
	require.Regexp(t, guest.B.Device+`.*siw`, guest.Run(t, goverbs, "devices"))
	rig.Pair(rig.Open(t, guest.A.Device, guest.A.IPv4), rig.Open(t, guest.B.Device, guest.B.IPv4), uverbs.QPConfig{})
}
