//go:build integration && linux

package rxe

import (
	"testing"

	"github.com/goverbs/goverbs/test/internal/conformance"
	"github.com/goverbs/goverbs/test/internal/guest"
)

func TestIPv4(t *testing.T) {
	guest.Require(t)
	conformance.Run(t, conformance.Target{
		Provider: "rxe", Device: guest.A.Device, Peer: guest.B.Device, Source: guest.A.IPv4, PeerSource: guest.B.IPv4,
	})
}

// Only the subjects in which the address family can matter run again.
func TestIPv6(t *testing.T) {
	guest.Require(t)
	conformance.Run(t, conformance.Target{
		Provider: "rxe", Device: guest.A.Device, Peer: guest.B.Device, Source: guest.A.IPv6, PeerSource: guest.B.IPv6,
		Subjects: []string{"Send", "RDMA", "Datagram", "Connect"},
	})
}
