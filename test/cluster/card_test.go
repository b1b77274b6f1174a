//go:build linux && integration

package cluster

import (
	"flag"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

var card = flag.String("card", "", "the options of the ConnectX model that the guest has")

func withCard(t *testing.T, options string) *rig.Host {
	t.Helper()
	if guest.Require(t); !strings.Contains(*card, options) {
		t.Skipf("it is for a model with %s", options)
	}
	return rig.Open(t, "", netip.Addr{})
}

func TestCardTakesTheLivePortAndAFullMembersKey(t *testing.T) {
	h := withCard(t, "ports=2,down=1,pkeys=0x7fff:0x8001")
	for _, kind := range []uverbs.QPType{uverbs.RC, uverbs.UD} {
		x, _ := rig.Pair(h, h, uverbs.QPConfig{Type: kind})
		assert.Equal(t, [2]int{2, 1}, [2]int{x.QP.Config().Port, x.QP.Config().PKeyIndex})
		x.Ping()
	}
	limited := uverbs.QPConfig{PKey: 0x7fff}
	x, y := h.End(limited), h.End(limited)
	rig.Connect(x, y, uverbs.ConnectOptions{AckTimeout: uverbs.Set(time.Millisecond)})
	x.Post(func(b uverbs.Batch) { b.Write(1, uverbs.Remote{}, 0) })
	x.Failed(1, uverbs.OpWrite, uverbs.StatusRetriesExceeded)
	assert.Contains(t, shell(t, guest.Binary(t, "goverbs")+" doctor || true"), "QPs take 0x8001 of 0x7fff, 0x8001")

	assert.Equal(t, 7, h.Dev.Attributes().DefaultRetries)
	assert.InDelta(t, 1.07, h.Dev.Attributes().DefaultAckTimeout.Seconds(), 0.01)
}

func TestCardWithoutRoCE(t *testing.T) {
	h := withCard(t, "roce=off")
	assert.Equal(t, uverbs.FeatureRawPacket,
		h.Dev.Features()&(uverbs.FeatureRawPacket|uverbs.FeatureRC|uverbs.FeatureUD))
	rig.Refused(t, rig.Err(h.PD.CreateQP(uverbs.QPConfig{SendCQ: h.CQ(uverbs.CQConfig{})})), uverbs.ErrNotSupported,
		"RoCE is off")
	assert.Regexp(t, `fail +mlx5_0/1 +RoCE`, doctor(t, ""))

	change(t, "modprobe rdma_rxe; ip link add soft type dummy; ip address add 203.0.113.1/24 dev soft; ip link set "+
		"soft up; rdma link add rxe0 type rxe netdev soft",
		"rdma link delete rxe0")
	dev := rig.Must(uverbs.Open(""))(t)
	assert.Equal(t, "rxe0", dev.String())
	require.NoError(t, dev.Close())
	assert.Regexp(t, `warn +mlx5_0/1 +RoCE`, doctor(t, ""))
}

func TestCardThatNeedsRelaxedOrdering(t *testing.T) {
	h := withCard(t, "ordering=relaxed")
	rig.Refused(t, rig.Err(h.PD.Alloc(8, uverbs.AccessLocalWrite)), uverbs.ErrNotSupported,
		"only with AccessRelaxedOrdering")
	h.Alloc(8, uverbs.AccessRelaxedOrdering)
}

func TestCardClaimsDMABufOnlyIfTheKernelHasIt(t *testing.T) {
	h := withCard(t, "function=vf")
	assert.Equal(t, guest.KernelAtLeast(5, 12), h.Dev.Features().Has(uverbs.FeatureDMABuf))
}
