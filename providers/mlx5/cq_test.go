//go:build linux && (amd64 || arm64)

package mlx5

import (
	"errors"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/wqe"
)

func infiniBand(k *fakeKernel) { k.context.EthMinInline = abi.Mlx5UserInlineModeNa }

// eachFormat runs a test with both versions and both sizes of entry.
func eachFormat(t *testing.T, test func(*testing.T, *rig)) {
	for _, size := range []string{"64", "128"} {
		t.Setenv("MLX5_CQE_SIZE", size)
		t.Run("v0/"+size, func(t *testing.T) { test(t, newRig(t, infiniBand, version0)) })
		t.Run("v1/"+size, func(t *testing.T) { test(t, newRig(t, infiniBand)) })
	}
}

func TestReceiveFields(t *testing.T) {
	eachFormat(t, func(t *testing.T, r *rig) {
		rc, ud := r.qp(driver.RC), r.qp(driver.UD)
		for _, c := range []struct {
			qp     *qp
			opcode uint8
			want   driver.Completion
		}{
			{rc, abi.Mlx5CQERespSend, driver.Completion{Op: driver.OpRecv, PKeyIndex: 0x0304}},
			{rc, abi.Mlx5CQERespSendInv,
				driver.Completion{Op: driver.OpRecv, Imm: 0x01020304, Flags: driver.HasInvalidated}},
			{rc, abi.Mlx5CQERespWRImm,
				driver.Completion{Op: driver.OpRecvWriteImm, Imm: 0x01020304, Flags: driver.HasImm}},
			{ud, abi.Mlx5CQERespSendImm, driver.Completion{Op: driver.OpRecv, Imm: 0x01020304,
				Flags: driver.HasImm | driver.HasGRH | driver.HasHeaderRoom}},
		} {
			require.NoError(t, c.qp.recv.Post(9, local))
			e := r.entryFor(c.qp, 0)
			e.ByteCnt, e.Immediate, e.FlagsRQPN = abi.ToBE32(77), abi.ToBE32(0x01020304), abi.ToBE32(0x15abcdef)
			e.SLID, e.MlPath, e.TimestampL = abi.ToBE16(0x4321), 0x83, 1
			r.produce(c.opcode, e)
			w := c.want
			w.ID, w.QP, w.Len, w.SourceQP, w.SL, w.SourceLID, w.PathBits = 9, c.qp.Number(), 77, 0xabcdef, 5, 0x4321, 3
			assert.Equal(t, []driver.Completion{w}, r.poll())
		}
	})
}

func TestTheServiceLevelOnEthernetIsTheVLANPriority(t *testing.T) {
	const overIPv4 = 0x12 << 24
	r := newRig(t)
	ud := r.qp(driver.UD)
	for headers, level := range map[uint8]uint8{0x08: 0, 0x09: 5} {
		require.NoError(t, ud.recv.Post(9, local))
		e := r.entryFor(ud, 0)
		e.FlagsRQPN, e.SLID, e.MlPath = abi.ToBE32(overIPv4|7), abi.ToBE16(0xc123), 3
		e.L4L3HdrType, e.VLANInfo = headers, abi.ToBE16(5<<13|300)
		r.produce(abi.Mlx5CQERespSend, e)
		assert.Equal(t, []driver.Completion{
			{ID: 9, Op: driver.OpRecv, QP: ud.Number(), SourceQP: 7, SL: level,
				Flags: driver.HasGRH | driver.HasHeaderRoom},
		}, r.poll())
	}
}

func TestFailures(t *testing.T) {
	eachFormat(t, func(t *testing.T, r *rig) {
		qp := r.qp(driver.RC)
		for syndrome, status := range map[uint8]driver.Status{
			0x01: driver.StatusLocalLength, 0x05: driver.StatusFlushed, 0x13: driver.StatusRemoteAccess,
			0x15: driver.StatusRetriesExceeded, 0x22: driver.StatusRemoteAborted, 0x00: driver.StatusGeneral,
		} {
			write(t, qp.send, 1, driver.Unsignaled)
			require.NoError(t, errors.Join(qp.send.Commit(), qp.recv.Post(2, local)))
			e := r.entryFor(qp, uint16(newest(qp.send)))
			failure(&e).Syndrome, failure(&e).VendorErrSynd = syndrome, 0x88
			r.produce(abi.Mlx5CQEReqErr, e)
			r.produce(abi.Mlx5CQERespErr, e)
			assert.Equal(t, []driver.Completion{
				{ID: 1, Op: driver.OpWrite, QP: qp.Number(), Status: status, Vendor: 0x88, Driver: 1},
				{ID: 2, Op: driver.OpRecv, QP: qp.Number(), Status: status, Vendor: 0x88, Driver: 1},
			}, r.poll())
		}
	})
}

func TestEntriesThatMatchNothing(t *testing.T) {
	eachFormat(t, func(t *testing.T, r *rig) {
		qp, detached := r.qp(driver.RC), r.qp(driver.RC)
		write(t, qp.send, 1, 0)
		write(t, detached.send, 2, 0)
		require.NoError(t, errors.Join(qp.send.Commit(), detached.send.Commit()))
		write(t, qp.send, 3, 0)
		detached.Detach()
		refused := func(why string, opcode uint8, e abi.Mlx5CQE64) {
			r.produce(opcode, e)
			n, err := r.cq.Poll(make([]driver.Completion, 2))
			require.ErrorIs(t, err, driver.ErrCorrupt, why)
			require.Zero(t, n, why)
		}
		refused("unknown QP", abi.Mlx5CQEReq, r.entryFor(detached, 0))
		refused("not committed", abi.Mlx5CQEReq, r.entryFor(qp, 1))
		refused("another lap", abi.Mlx5CQEReq, r.entryFor(qp, uint16(len(qp.send.Ring.Blocks()))))
		refused("no receive", abi.Mlx5CQERespSend, r.entryFor(qp, 0))
		refused("unknown opcode", abi.Mlx5CQESigErr, r.entryFor(qp, 0))
		r.produce(abi.Mlx5CQEReq, r.entryFor(qp, 0))
		assert.Equal(t, []uint64{1}, ids(r.poll()))
		refused("twice", abi.Mlx5CQEReq, r.entryFor(qp, 0))
		assert.Equal(t, r.produced, count(&r.cq.record[recordConsumed]))
	})
}

// The SRQ's lock stops the poller at the last entry, as the scheduler could.
func TestTheDeviceLearnsOfPolledEntriesBeforeTheirSlotsAreFilled(t *testing.T) {
	const sends = 8
	r := newRig(t)
	shared, spec := r.srq(1, nil), r.spec(driver.RC, driver.QPCap{MaxSendWR: sends})
	spec.SRQ = shared
	qp := r.create(spec)
	for i := range uint16(sends) {
		write(t, qp.send, 1, 0)
		r.produce(abi.Mlx5CQEReq, r.entryFor(qp, i))
	}
	require.NoError(t, errors.Join(qp.send.Commit(), shared.Post(2, local)))
	r.produce(abi.Mlx5CQERespSend, r.entryFor(qp, 0))

	held := shared.lock.Lock()
	var poller sync.WaitGroup
	poller.Go(func() {
		n, err := r.cq.Poll(make([]driver.Completion, sends+1))
		assert.Equal(t, []any{sends + 1, nil}, []any{n, err})
	})
	for qp.send.Outstanding() > 0 {
		runtime.Gosched()
	}
	assert.GreaterOrEqual(t, count(&r.cq.record[recordConsumed]), uint32(sends-1))
	shared.lock.Unlock(held)
	poller.Wait()
}

func TestArm(t *testing.T) {
	r := newRig(t)
	register := wqe.RingOf(r.kernel.mappings[firstUAR])
	r.cq.consumed = 0x7_000003
	require.NoError(t, r.cq.Arm(false))
	assert.Equal(t, []uint32{3, cqNumber}, words(register, 0x20, 2))
	for range 5 {
		r.cq.Notified()
	}
	require.NoError(t, r.cq.Arm(true))
	assert.Equal(t, []uint32{0x11000003, cqNumber}, words(register, 0x20, 2))
	assert.Equal(t, uint32(0x11000003), count(&r.cq.record[recordArmed]))
}

func TestResizeKeepsEntries(t *testing.T) {
	eachFormat(t, func(t *testing.T, r *rig) {
		qp := r.qp(driver.RC)
		var id uint64
		receive := func() uint64 {
			id++
			require.NoError(t, qp.recv.Post(id, local))
			r.produce(abi.Mlx5CQERespSend, r.entryFor(qp, 0))
			return id
		}
		for round := range 100 {
			want := []uint64{receive(), receive(), receive()}
			require.ErrorIs(t, r.cq.Resize(1), driver.ErrInvalid)
			r.kernel.onResize = func() {
				want = append(want, receive())
				r.produce(abi.Mlx5CQEResizeCQ, abi.Mlx5CQE64{})
			}
			depth := []int{7, 31, 15}[round%3]
			require.NoError(t, r.cq.Resize(depth))
			require.Equal(t, depth, r.cq.Depth())
			want = append(want, receive())
			require.Equal(t, want, ids(r.poll()))
		}
		r.kernel.onResize = func() {}
		assert.ErrorIs(t, r.cq.Resize(500), driver.ErrCorrupt, "the device wrote no mark")
	})
}

// Whatever the device writes, no request ends twice and none is made up.
func FuzzPoll(f *testing.F) {
	for _, opcode := range []uint8{abi.Mlx5CQEReq, abi.Mlx5CQERespSendImm, abi.Mlx5CQEResizeCQ, abi.Mlx5CQEReqErr,
		abi.Mlx5CQERespErr} {
		var entries []byte
		for i := range uint32(10) {
			e := abi.Mlx5CQE64{SRQN: abi.ToBE32(i / 2), SopDropQPN: abi.ToBE32(firstQPNumber + i/2), OpOwn: opcode << 4}
			entries = append(entries, kernel.Bytes(&e)...)
		}
		f.Add(entries, false)
		f.Add(entries, true)
	}
	f.Fuzz(func(t *testing.T, entries []byte, old bool) {
		r := newRig(t, func(k *fakeKernel) {
			if old {
				version0(k)
			}
		})
		open := map[uint64]bool{}
		next := func() uint64 {
			open[uint64(len(open))] = true
			return uint64(len(open) - 1)
		}
		shared, xrc := r.srq(3, nil), r.srq(3, r.cq)
		xrc.Attach()
		onShared := r.spec(driver.RC, driver.QPCap{MaxSendWR: 4})
		onShared.SRQ = shared
		qps := []*qp{r.qp(driver.RC), r.qp(driver.UD), r.create(onShared)}
		for range 3 {
			for _, qp := range qps {
				require.NoError(t,
					errors.Join(qp.send.transfer(next(), driver.OpSend, 0, local, remote), qp.send.Commit()))
			}
			for _, q := range []driver.RecvQueue{qps[0].RecvQueue(), qps[1].RecvQueue(), shared, xrc} {
				require.NoError(t, q.Post(next(), local))
			}
		}
		copy(r.cq.ring.Bytes(), entries)
		cs := make([]driver.Completion, 3)
		for {
			n, err := r.cq.Poll(cs)
			for _, c := range cs[:n] {
				require.True(t, open[c.ID], "request %d", c.ID)
				open[c.ID] = false
			}
			require.LessOrEqual(t, r.cq.consumed, 2*r.cq.ring.entries)
			if n == 0 && err == nil {
				return
			}
		}
	})
}
