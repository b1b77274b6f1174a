//go:build integration

package mlx5

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
)

// The kernel routes a connected QP, and the provider a datagram. Both must put
// the same on the wire.
func TestRoutesOnTheWire(t *testing.T) {
	const class, hops = 0x28, 9
	h := open(t)
	check := func(label, port, hops uint32) {
		t.Helper()
		s := stats(t)
		assert.Equal(t, []uint32{label, class, hops}, []uint32{s.FlowLabel, s.TrafficClass &^ 3, s.HopLimit}) // the kernel sets ECN
		if roce() {
			assert.Equal(t, port, s.UDPSourcePort)
		}
	}
	ud := h.end(uverbs.QPConfig{Type: uverbs.UD})
	require.NoError(t, ud.Activate())
	self, err := ud.Endpoint()
	require.NoError(t, err)
	datagram := func(label uint32) {
		path := self.Path()
		path.FlowLabel, path.TrafficClass, path.HopLimit = label, class, hops
		ah, err := h.pd.CreateAH(path)
		require.NoError(t, err)
		require.NoError(t, ud.PostRecv(1, h.mr.Local()))
		b := ud.Begin()
		b.To(self.Dest(ah))
		b.SendInline(2, 0, []byte("datagram"))
		require.NoError(t, b.Commit())
		require.NoError(t, ud.await(2))
	}
	ports := map[uint32]uint32{1: 0xc001, 0x3fff: 0xffff, 0x4000: 0xc001, 0xabcde: 0xfcf4}
	for label, port := range ports {
		datagram(label)
		check(label, port, hops)
	}
	connectedHops := uint32(hops)
	if roce() {
		connectedHops = 64 // the kernel takes the IP route's
	}
	for label, port := range ports {
		rc := h.loop(uverbs.QPConfig{}, uverbs.ConnectOptions{FlowLabel: label, TrafficClass: class, HopLimit: hops})
		require.NoError(t, rc.write(h.mr.Local(), []byte("write")))
		check(label, port, connectedHops)
	}
	if !roce() {
		return
	}
	seen := map[uint32]bool{}
	for range 8 {
		datagram(0)
		port := stats(t).UDPSourcePort
		require.GreaterOrEqual(t, port, uint32(0xc000))
		seen[port] = true
	}
	assert.Greater(t, len(seen), 1, "handles without a flow label spread over the ports")
}
