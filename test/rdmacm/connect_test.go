//go:build integration && linux

package rdmacm

import (
	"context"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func TestAddressFamilies(t *testing.T) {
	checkLeaks(t)
	l := listen(t, ":0", rdmacm.Config{})
	for _, ip := range []netip.Addr{far().IPv4, far().IPv6} {
		client := resolve(t, at(ip, l.Addr().Port()), rdmacm.Config{})
		server := join(t, l, client, rdmacm.Params{})
		assert.Equal(t, netip.AddrPortFrom(ip, l.Addr().Port()), server.conn.Route().Local)
		assert.Equal(t, client.conn.Route().Local, server.conn.Route().Remote)
	}

	only := listen(t, ":0", rdmacm.Config{IPv6Only: true})
	refused := resolve(t, at(far().IPv4, only.Addr().Port()), rdmacm.Config{}).connect(t, rdmacm.Params{})
	assert.ErrorIs(t, rig.Await(t, refused), syscall.ECONNREFUSED)
}

func TestHostName(t *testing.T) {
	hosts := t.TempDir() + "/hosts"
	require.NoError(t, os.WriteFile(hosts, []byte("127.0.0.1 server.test\n"+far().IPv4.String()+" server.test\n"),
		0o644))
	require.NoError(t, unix.Mount(hosts, "/etc/hosts", "", unix.MS_BIND, ""))
	defer func() { require.NoError(t, unix.Unmount("/etc/hosts", 0)) }()

	// The first address has no device, so the second serves.
	l := listen(t, at(far().IPv4, 0), rdmacm.Config{})
	join(t, l, resolve(t, "server.test:"+strconv.Itoa(int(l.Addr().Port())), rdmacm.Config{}), rdmacm.Params{})
}

func TestReadsAndWrites(t *testing.T) {
	client, server := pair(t)
	theirs, ours := server.Filled(1, 9000, uverbs.AccessRemoteRead|uverbs.AccessRemoteWrite), client.Sink(9000)
	client.Do(func(b uverbs.Batch) { b.Read(1, theirs.Remote(), 0, ours.Local()) })
	rig.Same(t, rig.Pattern(1, 9000), ours.Bytes())
	copy(ours.Bytes(), rig.Pattern(2, 9000))
	client.Do(func(b uverbs.Batch) { b.Write(2, theirs.Remote(), 0, ours.Local()) })
	client.Ping() // On iWARP a write completes before it lands.
	rig.Same(t, rig.Pattern(2, 9000), theirs.Bytes())
}

func TestPrivateData(t *testing.T) {
	l := listen(t, at(far().IPv4, 0), rdmacm.Config{})
	client := resolve(t, l.Addr().String(), rdmacm.Config{})
	tooLong := rdmacm.Params{PrivateData: make([]byte, 57)}
	rig.Refused(t, rig.Await(t, client.connect(t, tooLong)), uverbs.ErrInvalid, "57 bytes", "limit is 56")

	connected := client.connect(t, rdmacm.Params{PrivateData: []byte("hello")})
	req := next(t, l)
	assert.Equal(t, padded("hello", 56), req.PrivateData())
	rig.Refused(t, req.Reject(make([]byte, 149)), uverbs.ErrInvalid, "limit is 148")
	_, err := req.Accept(t.Context(), client.QP, rdmacm.Params{PrivateData: make([]byte, 197)})
	rig.Refused(t, err, uverbs.ErrInvalid, "limit is 196")

	server := accept(t, req, uverbs.QPConfig{}, rdmacm.Params{PrivateData: rig.Pattern(1, 196)})
	require.NoError(t, rig.Await(t, connected))
	assert.Equal(t, rig.Pattern(1, 196), client.conn.PrivateData())
	assert.Equal(t, padded("hello", 56), server.conn.PrivateData())
	rig.Refused(t, req.Reject(nil), uverbs.ErrState, "has had its answer")
}

func TestRejection(t *testing.T) {
	checkLeaks(t)
	l := listen(t, at(far().IPv4, 0), rdmacm.Config{})
	client := resolve(t, l.Addr().String(), rdmacm.Config{})
	connected := client.connect(t, rdmacm.Params{PrivateData: rig.Pattern(1, 56)})
	req := next(t, l)
	assert.Equal(t, rig.Pattern(1, 56), req.PrivateData())
	require.NoError(t, req.Reject(rig.Pattern(2, 148)))

	err := rig.Await(t, connected)
	rig.Refused(t, err, syscall.ECONNREFUSED, "program refused", l.Addr().String())
	var rejection *rdmacm.RejectError
	require.ErrorAs(t, err, &rejection)
	assert.Equal(t, rdmacm.RejectError{Reason: rdmacm.ReasonRefused, PrivateData: rig.Pattern(2, 148)}, *rejection)

	// The same QP can try again, except on iWARP.
	if guest.Kind() == guest.SIW {
		client = resolve(t, l.Addr().String(), rdmacm.Config{})
	}
	client.conn = resolve(t, at(far().IPv4, 9), rdmacm.Config{}).conn
	rig.Refused(t, rig.Await(t, client.connect(t, rdmacm.Params{})), syscall.ECONNREFUSED, "nothing listens")
	client.conn = resolve(t, l.Addr().String(), rdmacm.Config{}).conn
	join(t, l, client, rdmacm.Params{})
}

func TestOptions(t *testing.T) {
	const timeout, tos = 4096 * time.Nanosecond << 16, 0x68
	l := listen(t, at(far().IPv4, 0), rdmacm.Config{AckTimeout: 2 * timeout})
	client := resolve(t, l.Addr().String(), rdmacm.Config{TOS: tos, AckTimeout: timeout})
	params := rdmacm.Params{Retries: uverbs.Set(3), RNRRetries: uverbs.Set(5),
		RNRDelay: uverbs.Set(20 * time.Microsecond)}
	connected := client.connect(t, params)
	server := accept(t, next(t, l), uverbs.QPConfig{MaxInboundReads: uverbs.Set(2)}, rdmacm.Params{})
	require.NoError(t, rig.Await(t, connected))

	ours, theirs := rig.Must(client.QP.Query())(t), rig.Must(server.QP.Query())(t)
	assert.Equal(t, uverbs.Set(timeout), ours.AckTimeout)
	assert.Equal(t, uverbs.Set(2*timeout), theirs.AckTimeout)
	assert.EqualValues(t, tos, ours.Path.Or(uverbs.Path{}).TrafficClass)
	assert.EqualValues(t, tos, theirs.Path.Or(uverbs.Path{}).TrafficClass)
	assert.Equal(t, params, rdmacm.Params{Retries: ours.Retries, RNRRetries: ours.RNRRetries, RNRDelay: ours.RNRDelay})
	assert.Equal(t, uverbs.Set(server.QP.Device().Attributes().DefaultRetries), theirs.Retries)
	assert.Equal(t, uverbs.Set(2), ours.MaxReads)
}

func TestPeerCannotAskForAnEndlessTimeout(t *testing.T) {
	l := listen(t, at(far().IPv4, 0), rdmacm.Config{})
	server := join(t, l, resolve(t, l.Addr().String(), rdmacm.Config{AckTimeout: time.Hour}), rdmacm.Params{})
	assert.InDelta(t, 8.6, rig.Must(server.QP.Query())(t).AckTimeout.Or(0).Seconds(), 0.1)
}

func TestReuseAddr(t *testing.T) {
	cfg := rdmacm.Config{Source: netip.AddrPortFrom(guest.A.IPv4, 7001), ReuseAddr: true}
	for range 2 {
		l := listen(t, at(far().IPv4, 0), rdmacm.Config{})
		server := join(t, l, resolve(t, l.Addr().String(), cfg), rdmacm.Params{})
		assert.Equal(t, cfg.Source, server.conn.Route().Remote)
	}
	cfg.ReuseAddr = false
	_, err := rdmacm.Resolve(t.Context(), at(far().IPv4, 9), cfg)
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
}

// With the kernel's own RNR timer, such a message would wait 655 ms.
func TestLateReceiveDoesNotStall(t *testing.T) {
	client, server := pair(t)
	assert.Equal(t, uverbs.Set(640*time.Microsecond), rig.Must(server.QP.Query())(t).RNRDelay)
	quickest := time.Hour
	for tries := 0; tries < 20 && quickest > 300*time.Millisecond; tries++ {
		start := time.Now()
		client.Post(func(b uverbs.Batch) { b.SendInline(1, 0, []byte("early")) })
		time.Sleep(20 * time.Millisecond)
		server.Inbox(2, 8)
		server.Received(2)
		quickest = min(quickest, time.Since(start))
		client.Sent(1, uverbs.OpSend)
	}
	assert.Less(t, quickest, 600*time.Millisecond)
}

func TestBadArguments(t *testing.T) {
	checkLeaks(t)
	ctx, l := rig.Context(t), listen(t, at(far().IPv4, 0), rdmacm.Config{})
	rig.Refused(t, rig.Err(rdmacm.Listen(ctx, l.Addr().String(), rdmacm.Config{})), syscall.EADDRINUSE,
		l.Addr().String())
	require.ErrorContains(t, rig.Err(rdmacm.Listen(ctx, "192.0.2.77:0", rdmacm.Config{})),
		"no RDMA device of this host")
	rig.Refused(t, rig.Err(rdmacm.Resolve(ctx, "127.0.0.1:9", rdmacm.Config{})), uverbs.ErrUnreachable, "loopback")

	client := resolve(t, l.Addr().String(), rdmacm.Config{})
	connect := func(qp *uverbs.QP, params rdmacm.Params) error { return client.conn.Connect(ctx, qp, params) }
	rig.Refused(t, connect(nil, rdmacm.Params{}), uverbs.ErrInvalid, "nil")
	if guest.Kind() == guest.SIW {
		rig.Refused(t, connect(client.QP, rdmacm.Params{Retries: uverbs.Set(1)}), uverbs.ErrNotSupported, "iWARP")
	} else {
		rig.Refused(t, connect(client.Host.End(uverbs.QPConfig{Type: uverbs.UD}).QP, rdmacm.Params{}),
			uverbs.ErrInvalid, "type UD")
		rig.Refused(t, connect(client.QP, rdmacm.Params{Retries: uverbs.Set(8)}), uverbs.ErrInvalid, "Retries is 8")
		rig.Refused(t, connect(client.QP, rdmacm.Params{RNRDelay: uverbs.Set(time.Second)}), uverbs.ErrInvalid,
			"RNRDelay is 1s")
	}
	rig.Refused(t, client.conn.Disconnect(ctx), uverbs.ErrState, "not connected")
	if guest.OnVeth() {
		elsewhere := endOn(t, rdmacm.Route{Device: guest.B.Device}, uverbs.QPConfig{})
		rig.Refused(t, connect(elsewhere.QP, rdmacm.Params{}), uverbs.ErrInvalid, "on "+guest.B.Device,
			"through "+guest.A.Device)
	}

	join(t, l, client, rdmacm.Params{})
	rig.Refused(t, connect(client.QP, rdmacm.Params{}), uverbs.ErrState, "RTS")
	rig.Refused(t, connect(client.Host.End(uverbs.QPConfig{}).QP, rdmacm.Params{}), uverbs.ErrState, "only once")
}

// The kernel would let such a listener take requests from every host.
func TestLoopbackIsNoWildcard(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "127.0.1.1:0", "[::1]:0", "[::ffff:127.0.0.1]:0"} {
		err := rig.Err(rdmacm.Listen(t.Context(), address, rdmacm.Config{}))
		rig.Refused(t, err, syscall.EADDRNOTAVAIL, "loopback")
		assert.ErrorIs(t, err, uverbs.ErrNoDevice, "A server falls back to TCP on that.")
	}
}

func TestWaitsTakeAContext(t *testing.T) {
	checkLeaks(t)
	soon := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		t.Cleanup(cancel)
		return ctx
	}
	l := listen(t, at(far().IPv4, 0), rdmacm.Config{})
	client := resolve(t, l.Addr().String(), rdmacm.Config{})
	for _, err := range []error{
		rig.Err(rdmacm.Resolve(soon(), "192.0.2.77:9", rdmacm.Config{})),
		rig.Err(l.Next(soon())),
		client.conn.Connect(soon(), client.QP, rdmacm.Params{}),
	} {
		require.ErrorIs(t, err, context.DeadlineExceeded)
		var timeout net.Error
		require.ErrorAs(t, err, &timeout)
		assert.True(t, timeout.Timeout())
	}
}
