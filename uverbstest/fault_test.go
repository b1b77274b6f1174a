package uverbstest_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
	"github.com/goverbs/goverbs/uverbstest"
)

func TestChosenRequestFails(t *testing.T) {
	for name, fault := range map[string]uverbstest.Fault{
		"Nth":   {Op: uverbs.OpWrite, Nth: 3},
		"Match": {From: uverbstest.AddrA, Match: func(r uverbstest.Request) bool { return r.ID == 2 }},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, uverbstest.Config{}, func(t *testing.T, fabric *uverbstest.Fabric, x, y *end) {
				fault.Status = uverbs.StatusRemoteAccess
				injection := fabric.Inject(fault)
				for i := range 4 {
					x.set(i, 1)
					x.write(y, i)
				}
				for _, want := range []uverbs.Status{uverbs.StatusSuccess, uverbs.StatusSuccess, fault.Status,
					uverbs.StatusFlushed} {
					assert.Equal(t, want, x.next().Status())
				}
				assert.Equal(t, []uint64{1, 1, 0, 0}, []uint64{y.word(0), y.word(1), y.word(2), y.word(3)})
				assert.Equal(t, 1, injection.Hits())
			})
		})
	}
}

func TestSilenceTakesTwoSecondsOfFakeTime(t *testing.T) {
	for name, cut := range map[string]func(f *uverbstest.Fabric, x, y *end){
		"Drop":       func(f *uverbstest.Fabric, _, _ *end) { f.Inject(uverbstest.Fault{Drop: true}) },
		"Partition":  func(f *uverbstest.Fabric, x, y *end) { f.Partition(x.qp.Device().Host(), y.qp.Device().Host()) },
		"PortDown":   func(f *uverbstest.Fabric, _, _ *end) { f.PortDown(uverbstest.AddrB) },
		"LoseDevice": func(f *uverbstest.Fabric, _, _ *end) { f.LoseDevice(uverbstest.AddrB) },
		"Restart":    func(f *uverbstest.Fabric, _, y *end) { f.Restart(y.qp.Device().Host()) },
	} {
		for _, model := range []uverbstest.Model{uverbstest.ConnectX, uverbstest.EFA} {
			if model == uverbstest.EFA && name == "Restart" {
				continue // An EFA that is back answers that it has no such QP.
			}
			t.Run(name+"/"+model.String(), func(t *testing.T) {
				inBubble(t, uverbstest.Config{Model: model}, func(t *testing.T, fabric *uverbstest.Fabric, x, y *end) {
					start := time.Now()
					cut(fabric, x, y)
					x.write(y, 0)
					require.ErrorIs(t, x.next().Err(), uverbs.ErrUnreachable)
					assert.InDelta(t, 2, time.Since(start).Seconds(), 0.2)
				})
			})
		}
	}
}

func TestTrafficGoesOnAfterHealing(t *testing.T) {
	inBubble(t, uverbstest.Config{}, func(t *testing.T, fabric *uverbstest.Fabric, x, y *end) {
		start := time.Now()
		fabric.Partition(x.qp.Device().Host(), y.qp.Device().Host())
		time.AfterFunc(time.Second, fabric.Heal)
		x.write(y, 0)
		require.NoError(t, x.next().Err())
		assert.Greater(t, time.Since(start), time.Second)

		start = time.Now()
		fabric.Inject(uverbstest.Fault{Delay: 100 * time.Millisecond})
		x.write(y, 0)
		require.NoError(t, x.next().Err())
		assert.InDelta(t, 100, time.Since(start).Milliseconds(), 2)
	})
}

func TestFailedAtomicHasCountedOnce(t *testing.T) {
	inBubble(t, uverbstest.Config{}, func(t *testing.T, fabric *uverbstest.Fabric, x, y *end) {
		fabric.Inject(uverbstest.Fault{DropAcks: true})
		x.post(func(b uverbs.Batch) { b.FetchAdd(0, y.slot(0).Remote(), 5, 0, x.slot(0)) })
		assert.Equal(t, uverbs.StatusRetriesExceeded, x.next().Status())
		assert.EqualValues(t, 5, y.word(0))
	})
}

func TestWriteLandsAfterItsSenderGaveUp(t *testing.T) {
	inBubble(t, uverbstest.Config{}, func(t *testing.T, fabric *uverbstest.Fabric, x, y *end) {
		held := fabric.Inject(uverbstest.Fault{QP: x.qp, Hold: true})
		x.set(0, 7)
		x.write(y, 0)
		require.Error(t, x.next().Err())
		require.NoError(t, x.qp.Close())
		assert.Zero(t, y.word(0))
		held.End()
		assert.EqualValues(t, 7, y.word(0))
	})
}

func TestLostDeviceComesBack(t *testing.T) {
	inBubble(t, uverbstest.Config{}, func(t *testing.T, fabric *uverbstest.Fabric, x, y *end) {
		host := x.qp.Device().Host()
		fabric.LoseDevice(uverbstest.AddrA)
		_, err := x.cq.Next(t.Context())
		require.ErrorIs(t, err, uverbs.ErrDeviceLost)
		_, err = host.Open("")
		require.ErrorIs(t, err, uverbs.ErrNoDevice)

		fabric.RestoreDevice(uverbstest.AddrA)
		x, y = connect(t, must(host.Open(""))(t), y.qp.Device()) // The fabric's end loses the device that stays open.
		x.write(y, 0)
		require.NoError(t, x.next().Err())
	})
}

func TestMemlockLimit(t *testing.T) {
	inBubble(t, uverbstest.Config{}, func(t *testing.T, fabric *uverbstest.Fabric, x, _ *end) {
		const size = 1 << 20
		fabric.SetMemlock(x.qp.Device().Host(), 2*size)
		first := must(x.pd.Alloc(size, 0))(t)
		_, err := x.pd.Alloc(size, 0)
		require.ErrorIs(t, err, uverbs.ErrMemlock)
		require.NoError(t, first.Close())
		must(x.pd.Alloc(size, 0))(t)
	})
}
