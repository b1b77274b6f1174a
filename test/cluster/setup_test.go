//go:build linux && integration

package cluster

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// shell runs commands that must succeed, and returns their output.
func shell(t *testing.T, script string) string {
	t.Helper()
	return guest.Run(t, "sh", "-ec", script)
}

// change runs commands, and others that undo them when the test ends.
func change(t *testing.T, do, undo string) {
	t.Helper()
	shell(t, do)
	t.Cleanup(func() { shell(t, undo) })
}

// doctor returns the findings that are not "ok", whatever the exit status.
func doctor(t *testing.T, prefix string) string {
	t.Helper()
	return shell(t, prefix+" "+guest.Binary(t, "goverbs")+" doctor 2>&1 | grep -v ^ok || true")
}

func on(t *testing.T, kind guest.DeviceKind) {
	t.Helper()
	if guest.Require(t); guest.Kind() != kind {
		t.Skipf("it is for -device %s", kind)
	}
}

const namespaceVariable = "CLUSTER_TEST_NAMESPACE"

// inNamespace runs the test again, in a process of that network namespace. It reports whether this is that process.
func inNamespace(t *testing.T, name string, prepare func()) bool {
	t.Helper()
	if os.Getenv(namespaceVariable) != "" {
		return true
	}
	change(t, "ip netns add "+name, "ip netns delete "+name)
	prepare()
	only := "-test.run=^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"
	out := guest.Run(t, "ip", "netns", "exec", name, "env", namespaceVariable+"=1", rig.Must(os.Executable())(t),
		"-test.v", only)
	require.Contains(t, out, "--- PASS: "+t.Name())
	return false
}

// echo serves a listener until the test ends, and returns its address and the errors of Accept.
func echo(t *testing.T, address string, opts rdmanet.Options) (string, <-chan error) {
	t.Helper()
	l := rig.Must((&rdmanet.ListenConfig{Options: opts}).Listen(t.Context(), "rdma", address))(t)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	failures := make(chan error, 16)
	go func() {
		for {
			c, err := l.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				failures <- err
				continue
			}
			go func() { _, _ = io.Copy(c, c); _ = c.Close() }()
		}
	}()
	return l.Addr().String(), failures
}

func dial(t *testing.T, address string, opts rdmanet.Options) *rdmanet.Conn {
	t.Helper()
	c := rig.Must((&rdmanet.Dialer{Options: opts}).DialRDMA(rig.Context(t), "rdma", address))(t)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// echoes requires several packets to come back.
func echoes(t *testing.T, c net.Conn) {
	t.Helper()
	sent, got := rig.Pattern(1, 9000), make([]byte, 9000)
	require.NoError(t, c.SetDeadline(time.Now().Add(rig.Patience)))
	rig.Must(c.Write(sent))(t)
	rig.Must(io.ReadFull(c, got))(t)
	rig.Same(t, sent, got)
}

func awaitGID(t *testing.T, dev *uverbs.Device, addr netip.Addr) {
	t.Helper()
	rig.Until(t, "the GID "+addr.String(), func() bool {
		return slices.ContainsFunc(rig.Must(dev.GIDs())(t), func(g uverbs.GID) bool { return g.Addr == addr })
	})
}

var far = netip.AddrPortFrom(guest.B.IPv4, 0).String()
