//go:build integration

// Package toolbox_test runs the goverbs command on rxe.
package toolbox_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/interop"
)

const tcpPort = 18515

func goverbs(t *testing.T, line string) *guest.Process {
	t.Helper()
	return guest.Start(t, guest.Binary(t, "goverbs"), strings.Fields(line)...)
}

func fails(t *testing.T, p *guest.Process, status int, text string) {
	t.Helper()
	assert.Equal(t, status, p.Exit())
	assert.Contains(t, p.Output(), text)
}

func TestPingpongWithStockTools(t *testing.T) {
	end := func(e guest.End, gid int) interop.End { return interop.End{Device: e.Device, GID: fmt.Sprint(gid)} }
	interop.Pingpong(t, end(guest.A, guest.GIDIPv4), end(guest.B, guest.GIDIPv4))
	t.Run("IPv6", func(t *testing.T) {
		interop.Pingpong(t, end(guest.A, guest.GIDIPv6), end(guest.B, guest.GIDIPv6), "rc")
	})
}

func TestPingpongChoosesDeviceAndAddress(t *testing.T) {
	for _, tc := range []struct{ host, flags, client, server string }{
		{"127.0.0.1", "-s 1", "rxe0 port 1, GID index 1", "rxe0 port 1, GID index 1"},
		{guest.B.IPv4.String(), "-e -s 70000 -m 4096", "rxe0 port 1, GID index 1", "rxe1 port 1, GID index 1"},
		{guest.A.IPv6.String(), "-e -t ud", "rxe1 port 1, GID index 2", "rxe0 port 1, GID index 2"},
	} {
		line := "pingpong -c -n 10 " + tc.flags
		client, server := goverbs(t, line+" "+tc.host), goverbs(t, line)
		assert.Contains(t, client.Wait(), tc.client)
		assert.Contains(t, client.Output(), "10 messages verified")
		assert.Contains(t, server.Wait(), tc.server)
	}
}

func TestPingpongExplainsMismatches(t *testing.T) {
	for _, tc := range []struct{ client, want string }{
		{"ibv_rc_pingpong -e -d rxe0 -g 1", "invalid data in page 0"},
		{"ibv_rc_pingpong -e -d rxe0 -g 1 -s 100", "has 100 bytes, not 4096"},
		{"ibv_rc_pingpong -e -d rxe0", "give it -g"},
		{"ibv_srq_pingpong -e -d rxe0 -g 1", "another kind of pingpong"},
	} {
		server := goverbs(t, "pingpong -e -c").AwaitTCP(tcpPort)
		words := strings.Fields(tc.client + " 127.0.0.1")
		client := guest.Start(t, words[0], words[1:]...)
		fails(t, server, 1, tc.want)
		client.Kill()
	}
}

func TestPingpongRefusesBadFlags(t *testing.T) {
	fails(t, goverbs(t, "pingpong -d rxe9"), 1, "this machine has rxe0, rxe1")
	fails(t, goverbs(t, "pingpong -g 77"), 1, "rxe0 has no active port with GID index 77")
	fails(t, goverbs(t, "pingpong -t xrc"), 2, "unknown transport")
}

func TestPingpongEndsOnSignalOrSilence(t *testing.T) {
	waiting := goverbs(t, "pingpong").AwaitOutput("waiting")
	waiting.Signal(syscall.SIGTERM)
	assert.Equal(t, 143, waiting.Exit())

	const endless = "pingpong -t uc -e -n 1000000000"
	server := goverbs(t, endless+" -timeout 3s").AwaitTCP(tcpPort)
	client := goverbs(t, endless+" "+guest.B.IPv4.String()).AwaitOutput("remote address")
	before := guest.Sent(t, guest.A)
	guest.Await(t, "traffic", func() bool { return guest.Sent(t, guest.A) > before+20 })
	client.Signal(os.Interrupt)
	assert.Equal(t, 130, client.Exit())
	fails(t, server, 1, "nothing completed for 3s")
}

func TestDemo(t *testing.T) {
	output := guest.Run(t, "../../tools/demo.sh", filepath.Dir(guest.Binary(t, "goverbs")))
	assert.Contains(t, output, "200 messages verified")
}
