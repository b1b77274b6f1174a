//go:build integration && linux

package siw

import (
	"testing"

	"github.com/goverbs/goverbs/test/internal/conformance"
	"github.com/goverbs/goverbs/test/internal/guest"
)

func TestIPv4(t *testing.T) {
	guest.Require(t)
	conformance.Run(t, conformance.Target{
		Provider: "siw", Device: guest.A.Device, Peer: guest.B.Device, Source: guest.A.IPv4, PeerSource: guest.B.IPv4,
	})
}

func TestIPv6(t *testing.T) {
	guest.Require(t)
	conformance.Run(t, conformance.Target{
		Provider: "siw", Device: guest.A.Device, Peer: guest.B.Device, Source: guest.A.IPv6, PeerSource: guest.B.IPv6,
		Subjects: []string{"RDMA"},
	})
}
