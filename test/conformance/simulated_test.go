package conformance

import (
	"net/netip"
	"testing"

	"github.com/goverbs/goverbs/test/internal/conformance"
	"github.com/goverbs/goverbs/uverbstest"
)

func TestSimulated(t *testing.T) {
	a, b := netip.MustParseAddr(uverbstest.AddrA), netip.MustParseAddr(uverbstest.AddrB)
	for _, target := range []conformance.Target{
		{Model: uverbstest.ConnectX, Provider: "mlx5", Source: a, PeerSource: b},
		{Model: uverbstest.ConnectXInfiniBand, Provider: "mlx5"},
		{Model: uverbstest.EFA, Provider: "efa"},
	} {
		target.Device, target.Seed = "sim0", 1
		t.Run(target.Model.String(), func(t *testing.T) { conformance.Run(t, target) })
	}
}
