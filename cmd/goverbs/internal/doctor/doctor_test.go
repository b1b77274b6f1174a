package doctor

import (
	"net/netip"
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/uverbs"
)

func TestVerdictsAndRemedies(t *testing.T) {
	tree := func(paths ...string) fstest.MapFS {
		root := fstest.MapFS{}
		for _, p := range paths {
			root[p] = new(fstest.MapFile)
		}
		return root
	}
	working := []uverbs.DeviceInfo{{Path: "/dev/infiniband/uverbs0"}}
	ethernet := uverbs.Port{LinkLayer: uverbs.LinkEthernet, State: uverbs.PortDown, MTU: 512}
	infiniband := uverbs.Port{LinkLayer: uverbs.LinkInfiniBand, State: uverbs.PortInit, MTU: 1024}
	linkLocal := []uverbs.GID{{Addr: netip.MustParseAddr("fe80::1")}}
	for _, tc := range []struct {
		got     Finding
		verdict Verdict
		text    string
	}{
		{checkHost(tree("sys/class/net"), nil), Failure, "ib_core"},
		{checkHost(tree("sys/class/infiniband"), nil), Failure, "no RDMA device"},
		{checkHost(tree(), make([]uverbs.DeviceInfo, 1)), Failure, "modprobe ib_uverbs"},
		{checkHost(tree(), working), OK, "are there"},
		{checkCM("no-such-file"), Warning, "modprobe rdma_ucm"},
		{checkCM(os.DevNull), OK, "can be opened"},
		{checkMemlock(0, false), OK, "no limit"},
		{checkMemlock(0, true), Failure, "ulimit -l"},
		{checkMemlock(8<<20, true), Warning, "8192 KiB"},
		{checkMemlock(1<<30, true), OK, "1024 MiB"},
		{checkState(ethernet), Failure, "ip link set"},
		{checkState(infiniband), Failure, "subnet manager"},
		{checkGIDs(ethernet, nil), Failure, "ip address add"},
		{checkGIDs(ethernet, linkLocal), Warning, "link-local"},
		{checkGIDs(infiniband, linkLocal), OK, "fe80::1"},
		{checkMTU(ethernet), Warning, "4200"},
		{checkMTU(infiniband), OK, "1024"},
	} {
		assert.Equal(t, tc.verdict, tc.got.Verdict, "%+v", tc.got)
		assert.Contains(t, tc.got.Detail+tc.got.Remedy, tc.text)
	}
}
