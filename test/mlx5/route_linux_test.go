//go:build integration

package mlx5

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// The kernel routes a connected QP, and the provider a datagram. Both must put
// the same on the wire.
func TestRoutesOnTheWire(t *testing.T) {
	const class, hops = 0x28, 9
	h, mr := open(t)
	check := func(label, port, hops uint32) {
		t.Helper()
		s := stats(t)
		assert.Equal(t, []uint32{label, class, hops}, []uint32{s.FlowLabel, s.TrafficClass &^ 3, s.HopLimit}) // the kernel sets ECN
		if roce() {
			assert.Equal(t, port, s.UDPSourcePort)
		}
	}
	ud := h.End(uverbs.QPConfig{Type: uverbs.UD})
	require.NoError(t, ud.QP.Activate())
	ud.Peer = ud
	datagram := func(label uint32) {
		self := ud.Endpoint()
		path := self.Path()
		path.FlowLabel, path.TrafficClass, path.HopLimit = label, class, hops
		ud.Dest = self.Dest(rig.Must(h.PD.CreateAH(path))(t))
		ud.Ping()
	}
	ports := map[uint32]uint32{1: 0xc001, 0x3fff: 0xffff, 0x4000: 0xc001, 0xabcde: 0xfcf4}
	for label, port := range ports {
		datagram(label)
		check(label, port, hops)
	}
	if !roce() {
		return // within a subnet, a connection has no global header
	}
	for label, port := range ports {
		rc := loop(h, uverbs.QPConfig{}, uverbs.ConnectOptions{FlowLabel: label, TrafficClass: class, HopLimit: hops})
		require.NoError(t, write(rc, mr.Local(), []byte("write")))
		check(label, port, 64) // the kernel takes the hop limit of the IP route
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

// On Ethernet the service level is a priority, which decides whether switches
// may drop a packet. The card's untagged frames have none.
func TestAReplyKeepsTheServiceLevel(t *testing.T) {
	level := uint8(5)
	if roce() {
		level = 0
	}
	h, mr := open(t)
	ud := h.End(uverbs.QPConfig{Type: uverbs.UD})
	require.NoError(t, ud.QP.Activate())
	self := ud.Endpoint()
	path := self.Path()
	path.ServiceLevel = level
	ud.Dest = self.Dest(rig.Must(h.PD.CreateAH(path))(t))
	ud.Recv(1, mr.Local())
	ud.Do(func(b uverbs.Batch) { b.Send(2, 0) })
	c := ud.Received(1)
	assert.Equal(t, level, rig.Must(ud.QP.ReplyPath(c, mr.Bytes()))(t).ServiceLevel)
}
