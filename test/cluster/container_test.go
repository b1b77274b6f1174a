//go:build linux && integration

package cluster

import (
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func TestPodTakesItsOwnAddress(t *testing.T) {
	on(t, guest.MLX5RoCE)
	own := netip.MustParseAddr("198.51.100.5")
	for _, kind := range []string{"macvlan", "ipvlan"} {
		t.Run(kind, func(t *testing.T) {
			// The pod also has an interface with the index of the host's.
			if !inNamespace(t, kind, func() {
				shell(t, fmt.Sprintf(`modprobe %[1]s; ip link add net1 link eth0 type %[1]s; ip link set net1 netns %[1]s
					ip -n %[1]s link add eth0 index $(cat /sys/class/net/eth0/ifindex) type dummy
					ip -n %[1]s address add %[2]v/24 dev net1; ip -n %[1]s link set net1 up; ip -n %[1]s link set lo up`, kind, own))
				t.Cleanup(func() { shell(t, "ip -n "+kind+" link delete net1") })
			}) {
				return
			}
			h := rig.Open(t, "", netip.Addr{})
			awaitGID(t, h.Dev, own)
			for _, g := range rig.Must(h.Dev.GIDs())(t) {
				assert.Equal(t, "net1", g.Netdev(), "%+v", g)
			}
			x, _ := rig.Pair(h, h, uverbs.QPConfig{})
			assert.Equal(t, own, x.Endpoint().GID)
			x.Ping()
			address, _ := echo(t, netip.AddrPortFrom(own, 0).String(), rdmanet.Options{})
			echoes(t, dial(t, address, rdmanet.Options{}))
		})
	}
}

func TestNamespaceWithoutAnInterfaceIsNamed(t *testing.T) {
	on(t, guest.RXE)
	if inNamespace(t, "bare", func() { assert.Regexp(t, `fail +rxe0/1 +namespace`, doctor(t, "ip netns exec bare")) }) {
		end := rig.Open(t, "", netip.Addr{}).End(uverbs.QPConfig{})
		rig.Refused(t, rig.Err(end.QP.Endpoint()), uverbs.ErrUnreachable, "namespace")
	}
}

// The docs say so.
func TestConnectionManagerStaysInTheProcesssNamespace(t *testing.T) {
	on(t, guest.RXE)
	require.NoError(t, <-rig.Go(func() error {
		runtime.LockOSThread() // The thread ends with the goroutine.
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		l, err := rdmacm.Listen(t.Context(), far, rdmacm.Config{})
		if err != nil {
			return err
		}
		return l.Close()
	}))
}

func TestDeviceFilesAreKnownByTheirNumbers(t *testing.T) {
	on(t, guest.RXE)
	infos := rig.Must(uverbs.Devices())(t)
	first, second := infos[0].Path, infos[1].Path
	change(t, fmt.Sprintf("mv %[1]s /dev/aside; mv %[2]s %[1]s", first, second),
		fmt.Sprintf("mv %[1]s %[2]s; mv /dev/aside %[1]s", first, second))
	rig.Refused(t, rig.Err(uverbs.Open(guest.A.Device)), uverbs.ErrNoDevice, "not this device's file")
	h := rig.Open(t, guest.B.Device, netip.Addr{})
	assert.Equal(t, first, h.Dev.Info().Path)
	assert.Equal(t, guest.B.IPv4, h.End(uverbs.QPConfig{}).Endpoint().GID)
}

func TestDevicesThatSwapNamesAreNotMixedUp(t *testing.T) {
	on(t, guest.RXE)
	address, _ := echo(t, far, rdmanet.Options{})
	before := dial(t, address, rdmanet.Options{})
	const swap = "rdma dev set rxe0 name aside; rdma dev set rxe1 name rxe0; rdma dev set aside name rxe1"
	change(t, swap, swap)
	echoes(t, dial(t, address, rdmanet.Options{}))
	echoes(t, before)
	c := rig.Must(rdmacm.Resolve(t.Context(), address, rdmacm.Config{}))(t)
	defer c.Close()
	assert.Equal(t, "rxe1", c.Route().Device)
}

func TestCgroupAtItsLimitIsNamed(t *testing.T) {
	on(t, guest.RXE)
	const group = "/run/cgroups/pod"
	child := guest.Child{}
	if !child.Is(t) {
		change(t, `mkdir /run/cgroups; mount -t cgroup2 none /run/cgroups; echo +rdma >/run/cgroups/cgroup.subtree_control
			mkdir `+group+`; echo rxe0 hca_handle=1 hca_object=3 >`+group+`/rdma.max`, "umount -l /run/cgroups; rmdir /run/cgroups")
	}
	child.Run(t, func() {
		require.NoError(t, os.WriteFile(group+"/cgroup.procs", []byte(strconv.Itoa(os.Getpid())), 0))
		h := rig.Open(t, guest.A.Device, netip.Addr{})
		var err error
		for range 4 {
			err = rig.Err(h.PD.Alloc(1, 0))
		}
		rig.Refused(t, err, uverbs.ErrExhausted, "cgroup /pod", "hca_object=3")
		rig.Refused(t, rig.Err(uverbs.Open(guest.A.Device)), uverbs.ErrExhausted, "cgroup /pod", "hca_handle=1")
		assert.Equal(t, guest.A.Device, rig.Must(uverbs.RouteTo(guest.B.IPv4))(t).Device)
		assert.Regexp(t, `fail +rxe0 +cgroup`, doctor(t, ""))
	})
}

func TestServerOutOfDescriptorsWorksOrSaysSo(t *testing.T) {
	on(t, guest.RXE)
	guest.Child{Rlimits: map[int]uint64{unix.RLIMIT_NOFILE: 64}}.Run(t, func() {
		address, failures := echo(t, far, rdmanet.Options{})
		// Its own address gives the client its device, and leaves that of the listener closed.
		near, _ := echo(t, netip.AddrPortFrom(guest.A.IPv4, 0).String(), rdmanet.Options{})
		first := rig.Must((&rdmanet.Dialer{LocalAddr: netip.AddrPortFrom(guest.A.IPv4, 0)}).DialRDMA(t.Context(),
			"rdma", near))(t)
		defer first.Close()
		var hoard []*os.File
		for file, err := os.Open(os.DevNull); err == nil; file, err = os.Open(os.DevNull) {
			hoard = append(hoard, file)
		}
		rig.Refused(t, rig.Err(rdmanet.Dial("rdma", address)), syscall.ECONNREFUSED, "out of resources")
		require.ErrorIs(t, rig.Await(t, failures), syscall.EMFILE)
		for _, file := range hoard {
			require.NoError(t, file.Close())
		}
		echoes(t, dial(t, address, rdmanet.Options{}))
	})
}
