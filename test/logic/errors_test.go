package logic

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/mrcache"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
	"github.com/goverbs/goverbs/uverbstest"
)

func TestNoErrnoComesBare(t *testing.T) {
	inWorld(t, func(w *world) {
		const lastOfLinux = 133
		for errno := syscall.Errno(1); errno <= lastOfLinux; errno++ {
			dev := rig.Must(wrapped(w.client,
				func(d driver.Device) driver.Device { return failing{d, errno} }).Open(""))(w)
			for _, err := range []error{rig.Err(dev.AllocPD()), rig.Err(dev.CreateCQ(uverbs.CQConfig{}))} {
				require.ErrorIs(w, err, errno)
				assert.True(w, strings.HasSuffix(err.Error(), " ("+errno.Error()+")"), "%v", err)
			}
			require.NoError(w, dev.Close())
		}
	})
}

func TestLimitsAreNamed(t *testing.T) {
	small := device(addrA)
	small.Limits = uverbstest.Limits{MaxQPs: 2, MaxMRs: 2}
	inWorld(t, func(w *world) {
		a := w.open(w.client)
		cfg := uverbs.QPConfig{SendCQ: a.CQ(uverbs.CQConfig{})}
		for range 2 {
			a.End(cfg)
			a.Alloc(1, 0)
		}
		rig.Refused(w, rig.Err(a.PD.CreateQP(cfg)), uverbs.ErrExhausted, "is at its limit of 2 QPs")
		rig.Refused(w, rig.Err(a.PD.Alloc(1, 0)), uverbs.ErrExhausted, "is at its limit of 2 MRs")

		// Firmware answers as a control group does, so one is blamed only if it is at its limit.
		pod := shimOf(w.server)
		pod.wrap = func(_ string, d driver.Device) driver.Device { return failing{d, syscall.EAGAIN} }
		dev := closing(pod.host().Open(""))(w)
		pod.quotas = []driver.Quota{{Group: "/pod", Resource: "hca_object", Used: 7, Max: 8}}
		rig.Refused(w, rig.Err(dev.AllocPD()), uverbs.ErrExhausted, "firmware")
		pod.quotas[0].Used++
		rig.Refused(w, rig.Err(dev.AllocPD()), uverbs.ErrExhausted, "cgroup /pod", "hca_object=8")
	}, small, device(addrB))
}

func TestTwoOpensAreToldApart(t *testing.T) {
	inWorld(t, func(w *world) {
		x, _ := w.pair(uverbs.QPConfig{})
		other := w.open(w.client).Alloc(8, 0)
		rig.Refused(w, x.Try(func(b uverbs.Batch) { b.Send(0, 0, other.Local()) }), uverbs.ErrInvalid,
			"another Open of sim0")
	})
}

func TestFirmwareThatNeedsRelaxedOrderingIsNamed(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.open(wrapped(w.client, func(d driver.Device) driver.Device { return relaxedOnly{d} }))
		rig.Refused(w, rig.Err(a.PD.Alloc(8, 0)), uverbs.ErrNotSupported, "only with AccessRelaxedOrdering")
		a.Alloc(8, uverbs.AccessRelaxedOrdering)
	})
}

func TestSandboxWithoutCompletionChannelsPolls(t *testing.T) {
	inWorld(t, func(w *world) {
		var attempts int
		a := w.open(wrapped(w.client, func(d driver.Device) driver.Device { return sandboxed{d, &attempts} }))
		a.CQ(uverbs.CQConfig{PollOnly: true})
		assert.Zero(w, attempts)
		x, y := rig.Pair(a, w.open(w.server), uverbs.QPConfig{})
		x.Ping()
		y.Ping()
		assert.Equal(w, 1, attempts)
	})
}

func TestOldKernelIsRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		err := rig.Err(wrapped(w.client, func(d driver.Device) driver.Device { return ancient{d} }).Open("sim0"))
		rig.Refused(w, err, uverbs.ErrNotSupported, "5.10")
	})
}

func TestCacheRevokesOnTheFabric(t *testing.T) {
	inWorld(t, func(w *world) {
		x, y := w.pair(uverbs.QPConfig{})
		cache, buffer := closing(mrcache.New(y.PD, mrcache.Config{}))(w), make([]byte, 64)
		lend := func() uverbs.Remote {
			region := rig.Must(cache.Acquire(buffer, uverbs.AccessRemoteWrite))(w)
			defer region.Release()
			return region.Remote()
		}
		old := lend()
		require.Equal(w, old, lend())
		cache.Invalidate(buffer)
		require.Equal(w, old.Key(), lend().Key(), "the device gives the key out again")
		x.Post(func(b uverbs.Batch) { b.WriteInline(1, old, 0, []byte("late")) })
		x.Failed(1, uverbs.OpWrite, uverbs.StatusRemoteAccess)
		rig.Untouched(w, buffer)
	})
}
