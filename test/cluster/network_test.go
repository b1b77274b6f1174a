//go:build linux && integration

package cluster

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func TestConnectionOutlivesAFailedARP(t *testing.T) {
	on(t, guest.RXE)
	address, _ := echo(t, far, rdmanet.Options{})
	c := dial(t, address, rdmanet.Options{})
	echoes(t, c)
	change(t, "echo 100 >/proc/sys/net/ipv4/neigh/veth0/retrans_time_ms",
		"echo 1000 >/proc/sys/net/ipv4/neigh/veth0/retrans_time_ms")
	mend := guest.Netem(t, "loss 100%", guest.A)
	neighbour := guest.B.IPv4.String() + " dev veth0" // The guest's entry is permanent.
	change(t, "ip neigh delete "+neighbour, "ip neigh replace "+neighbour+" lladdr $(cat /sys/class/net/veth1/address)")
	shell(t, "ip neigh replace "+neighbour+" use")
	rig.Until(t, "ARP to fail", func() bool {
		return strings.Contains(shell(t, "ip -4 neigh show dev veth0"), "FAILED")
	})
	mend()
	echoes(t, c)
}

func TestListenerFollowsABond(t *testing.T) {
	on(t, guest.RXE)
	// A failover deletes all of the bond's GIDs and adds them again, in the background. The other addresses make that
	// take long enough for the listener to meet it.
	const address = "203.0.113.1"
	change(t, `modprobe bonding max_bonds=0; ip link add bond0 type bond mode active-backup fail_over_mac active
		for slave in one two; do ip link add $slave type veth peer name $slave-far; ip link set $slave master bond0; ip link set $slave-far up; done
		seq -f 'address add 198.51.100.%g/32 dev bond0' 200 | ip -batch -
		ip address add `+address+`/24 dev bond0; ip link set bond0 up; rdma link add bonded type rxe netdev bond0`,
		"rdma link delete bonded; for link in bond0 one two; do ip link delete $link; done")
	t.Run("failover", func(t *testing.T) {
		dev := rig.Open(t, "bonded", netip.Addr{}).Dev
		marker := netip.MustParseAddr(address)
		awaitGID(t, dev, marker)
		listening, failures := echo(t, address+":0", rdmanet.Options{})
		listener := func() string {
			return shell(t, "rdma resource show cm_id | grep -o 'cm-idn [0-9]* state LISTEN' || true")
		}
		for _, slave := range []string{"two", "one", "two", "one"} {
			before := listener()
			require.NotEmpty(t, before)
			shell(t, "ip link set bond0 type bond active_slave "+slave)
			rig.Until(t, "a new listener", func() bool {
				if len(failures) > 0 {
					require.NoError(t, <-failures)
				}
				now := listener()
				return now != "" && now != before
			})
			// The kernel changes GIDs in order, so the table is whole once it has that of a later address.
			marker = marker.Next()
			shell(t, "ip address add "+marker.String()+"/24 dev bond0")
			awaitGID(t, dev, marker)
			echoes(t, dial(t, listening, rdmanet.Options{}))
		}
	})
}

func TestMixedMTUs(t *testing.T) {
	on(t, guest.RXE)
	change(t, "ip link set veth1 mtu 1500", "ip link set veth1 mtu 4200")
	address, failures := echo(t, far, rdmanet.Options{})
	echoes(t, dial(t, address, rdmanet.Options{}))
	assert.Empty(t, failures)

	_, port, _ := net.SplitHostPort(address)
	assert.NotZero(t, guest.Start(t, "rstream", "-s", guest.B.IPv4.String(), "-p", port, "-T", "b").Exit())
	rig.Refused(t, rig.Await(t, failures), syscall.EMSGSIZE, "MTU of 4096", "1024")
}

func TestSwitchWithASmallMTU(t *testing.T) {
	on(t, guest.RXE)
	change(t, "tc qdisc add dev veth1 ingress; tc filter add dev veth1 ingress matchall action police mtu 1514 "+
		"conform-exceed drop/ok",
		"tc qdisc delete dev veth1 ingress")
	for _, mtus := range [][2]int{{1024, 0}, {0, 1024}} {
		address, _ := echo(t, far, rdmanet.Options{MTU: mtus[0]})
		echoes(t, dial(t, address, rdmanet.Options{MTU: mtus[1]}))
	}

	server := guest.Start(t, guest.Binary(t, "goverbs"), "doctor", "-l").AwaitOutput("waiting")
	client := guest.Start(t, guest.Binary(t, "goverbs"), "doctor", guest.B.IPv4.String())
	for _, side := range []*guest.Process{client, server} {
		assert.Equal(t, 1, side.Exit())
		assert.Contains(t, side.Output(), "the ports take 4096 bytes, and only 1024 pass")
	}
}

func TestTakenPortIsNamed(t *testing.T) {
	on(t, guest.RXE)
	hosts := []string{"", "0.0.0.0", guest.B.IPv4.String()}
	for _, first := range hosts {
		l := rig.Must(rdmanet.Listen("rdma", first+":7115"))(t)
		for _, second := range hosts {
			rig.Refused(t, rig.Err(rdmanet.Listen("rdma", second+":7115")), syscall.EADDRINUSE, "has port 7115")
		}
		require.NoError(t, l.Close())
	}
	rig.Refused(t, rig.Err(rdmanet.Listen("rdma", "203.0.113.9:7115")), uverbs.ErrNoDevice, "203.0.113.9")
	wildcard, _ := echo(t, ":0", rdmanet.Options{})
	echoes(t, dial(t, wildcard, rdmanet.Options{}))
}

// A connection whose farewell is lost looks to the peer like one of a host that has rebooted.
func TestStaleConnectionGivesWay(t *testing.T) {
	on(t, guest.RXE)
	a, b := rig.Open(t, guest.A.Device, netip.Addr{}), rig.Open(t, guest.B.Device, netip.Addr{})
	l := rig.Must(rdmacm.Listen(t.Context(), far, rdmacm.Config{}))(t)
	defer l.Close()
	x := a.End(uverbs.QPConfig{})
	connect := func() (client, server *rdmacm.Conn) {
		client, x.Peer = rig.Must(rdmacm.Resolve(t.Context(), l.Addr().String(),
			rdmacm.Config{}))(t), b.End(uverbs.QPConfig{})
		connected := rig.Go(func() error { return client.Connect(rig.Context(t), x.QP, rdmacm.Params{}) })
		server = rig.Must(rig.Must(l.Next(rig.Context(t)))(t).Accept(rig.Context(t), x.Peer.QP, rdmacm.Params{}))(t)
		t.Cleanup(func() { assert.NoError(t, errors.Join(client.Close(), server.Close())) })
		require.NoError(t, <-connected)
		return client, server
	}
	old, orphan := connect()
	mend := guest.Netem(t, "loss 100%", guest.A)
	require.NoError(t, errors.Join(old.Close(), x.QP.Reset()))
	mend()
	connect()
	x.Ping()
	rig.Await(t, orphan.Done())
}
