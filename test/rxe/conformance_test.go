//go:build integration && linux

package rxe

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/conformance"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

var seed = flag.Uint64("seed", 0, "vary the random test")

func TestIPv4(t *testing.T) {
	guest.Require(t)
	conformance.Run(t, conformance.Target{
		Provider: "rxe", Device: guest.A.Device, Peer: guest.B.Device, Source: guest.A.IPv4, PeerSource: guest.B.IPv4,
		Seed: *seed,
	})
}

// Only the subjects in which the address family can matter run again.
func TestIPv6(t *testing.T) {
	guest.Require(t)
	conformance.Run(t, conformance.Target{
		Provider: "rxe", Device: guest.A.Device, Peer: guest.B.Device, Source: guest.A.IPv6, PeerSource: guest.B.IPv6,
		Subjects: []string{"RDMA", "Datagram", "Connect"},
	})
}

// Both QPs are on one device, where a round takes the least time.
func TestLostWakeUps(t *testing.T) {
	rounds := 100_000
	if testing.Short() {
		rounds = 1000
	}
	a, _ := hosts(t)
	conformance.RaceWakeUps(t, a, a, uverbs.RC, rounds)
}

// hosts opens both devices, in a test that must leak nothing.
func hosts(t *testing.T) (a, b *rig.Host) {
	t.Helper()
	guest.Require(t)
	guest.CheckLeaks(t)
	return open(t)
}

func open(t *testing.T) (a, b *rig.Host) {
	t.Helper()
	return rig.Open(t, guest.A.Device, guest.A.IPv4), rig.Open(t, guest.B.Device, guest.B.IPv4)
}

// transfer writes so many new bytes to the peer, reads them back and pings.
func transfer(t *testing.T, x *rig.End, seed uint64, size int) {
	t.Helper()
	from, back := x.Filled(seed, size, 0), x.Alloc(size, 0)
	there := x.Peer.Alloc(size, uverbs.AccessRemoteWrite|uverbs.AccessRemoteRead)
	roundTrip(t, x, from, there, back)
	for _, mr := range []*uverbs.MR{from, back, there} {
		require.NoError(t, mr.Close())
	}
	x.Ping()
}

func roundTrip(t *testing.T, x *rig.End, from, there, back *uverbs.MR) {
	t.Helper()
	x.Do(func(b uverbs.Batch) {
		b.Write(1, there.Remote(), uverbs.Unsignaled, from.Local())
		b.Read(2, there.Remote(), 0, back.Local())
	})
	rig.Same(t, from.Bytes(), there.Bytes())
	rig.Same(t, from.Bytes(), back.Bytes())
}

func skipBefore514(t *testing.T, why string) {
	t.Helper()
	if !guest.KernelAtLeast(5, 14) {
		t.Skip("before Linux 5.14 " + why)
	}
}
