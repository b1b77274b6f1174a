//go:build linux && (amd64 || arm64)

package mlx5

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/allocs"
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/mmio"
)

func write(tb testing.TB, q *sendQueue, id uint64, flags driver.Flags) {
	tb.Helper()
	require.NoError(tb, q.transfer(id, driver.OpWrite, flags, local, remote))
}

// These bytes were captured from libmlx5.
func TestKnownBytes(t *testing.T) {
	q := newRig(t).qp(driver.RC).send
	write(t, q, 1, 0)
	require.NoError(t, q.inline(2, driver.OpSend, ramp(32), 0))
	assert.Zero(t, count(q.Record), "the device sees nothing before Commit")
	require.NoError(t, q.Commit())
	assert.Equal(t, []uint32{
		0x00000008, 0x00012303, 0x00000008, 0x00000000,
		0x11223344, 0x55667788, 0xaabbccdd, 0x00000000,
		0x00000008, 0x001a2b3c, 0x00000002, 0x00000000,
		0, 0, 0, 0,
		0x0000010a, 0x00012304, 0x00000008, 0x00000000,
		0x80000020, 0x00010203, 0x04050607, 0x08090a0b,
		0x0c0d0e0f, 0x10111213, 0x14151617, 0x18191a1b,
		0x1c1d1e1f,
	}, words(q.Ring, 0, 29))
	assert.Equal(t, uint32(2), count(q.Record))
}

// The short cut must write what the general route writes, at every place in the ring.
func TestShortMatchesPost(t *testing.T) {
	fast, slow := newRig(t).qp(driver.RC).send, newRig(t).qp(driver.RC).send
	random := rand.New(rand.NewPCG(1, 2))
	for id := range uint64(3000) {
		op := driver.OpSend + driver.Op(random.IntN(int(driver.OpRead)))
		r := driver.Request{ID: id, Op: op, Flags: driver.Flags(random.IntN(8)), Remote: remote}
		if op == driver.OpSendImm || op == driver.OpSendInvalidate || op == driver.OpWriteImm {
			r.Imm = random.Uint32()
		}
		if op == driver.OpRead || random.IntN(3) > 0 {
			r.Local, r.Len = []driver.SGE{local}, local.Len
			fast.Short(id, op, r.Flags, r.Imm, local, remote)
		} else {
			r.Inline = ramp(1 + random.IntN(300))
			r.Len = uint32(len(r.Inline))
			require.NoError(t, fast.Post(&r))
		}
		require.NoError(t, errors.Join(slow.Post(&r), fast.Commit(), slow.Commit()))
		require.True(t, slices.Equal(slow.Ring.Bytes(), fast.Ring.Bytes()), "request %d", id)
		for _, q := range []*sendQueue{fast, slow} {
			entry, ok := q.RetireAt(uint16(newest(q)))
			require.True(t, ok)
			require.Equal(t, []any{id, r.Len, op}, []any{entry.ID, entry.Len, entry.Op})
		}
	}
}

// The test walks the ring as the device would, past the wrap of its 16-bit counter.
func TestRandomBatchesCompleteInOrder(t *testing.T) {
	r := newRig(t)
	qp, random := r.qp(driver.RC), rand.New(rand.NewPCG(3, 4))
	q, data := qp.send, ramp(300)
	var id uint64
	for position := uint32(0); position < 70_000; {
		want, size := []uint64{}, 1+random.IntN(8)
		for i := range size {
			id++
			flags := driver.Unsignaled
			if i == size-1 || random.IntN(2) == 0 {
				flags, want = 0, append(want, id)
			}
			require.NoError(t, q.inline(id, driver.OpSend, data[:1+random.IntN(300)], flags))
		}
		if random.IntN(5) == 0 {
			q.Abort()
			continue
		}
		require.NoError(t, q.Commit())
		for uint16(position) != uint16(count(q.Record)) {
			control := words(q.Ring, position*blockSize, 3)
			require.Equal(t, uint32(uint16(position))<<8|abi.Mlx5OpcodeSend, control[0])
			if control[2]&abi.Mlx5WQECtrlCQUpdate != 0 {
				r.produce(abi.Mlx5CQEReq, r.entryFor(qp, uint16(position)))
			}
			position += (control[1]&0xff + 3) / 4
		}
		require.Equal(t, want, ids(r.poll()))
		require.Zero(t, q.Outstanding())
	}
}

func TestDoorbells(t *testing.T) {
	r := newRig(t)
	q := r.qp(driver.RC).send
	halves, ring := r.firstHalves(), q.Ring.Blocks()
	require.NoError(t, q.Commit())
	assert.Zero(t, *halves[0], "an empty batch rings nothing")

	write(t, q, 1, 0)
	require.NoError(t, q.Commit())
	assert.Equal(t, ring[0], *halves[0], "one request goes by BlueFlame")

	write(t, q, 2, 0)
	write(t, q, 3, 0)
	require.NoError(t, q.Commit())
	assert.Equal(t, mmio.Block{ring[2][0]}, *halves[1], "a batch rings the other half with its last WQE")

	*halves[0] = mmio.Block{}
	require.NoError(t, q.inline(4, driver.OpSend, ramp(300), 0))
	require.NoError(t, q.Commit())
	assert.Equal(t, mmio.Block{ring[3][0]}, *halves[0], "a WQE that does not fit is not copied")
}

func TestDoorbellsWithoutBlueFlame(t *testing.T) {
	noWriteCombining := newRig(t, func(k *fakeKernel) { k.context.BFRegSize = 0 })
	t.Setenv("MLX5_SHUT_UP_BF", "1")
	for _, r := range []*rig{noWriteCombining, newRig(t)} {
		q := r.qp(driver.RC).send
		for i := range 2 {
			write(t, q, 1, 0)
			require.NoError(t, q.Commit())
			assert.Equal(t, mmio.Block{q.Ring.Blocks()[i][0]}, *view[mmio.Block](r.kernel.mappings[firstUAR], 0x800))
		}
		assert.Equal(t, uint32(1), r.kernel.uars)
	}
}

func TestFullQueueAndMarker(t *testing.T) {
	r := newRig(t)
	qp := r.qp(driver.RC)
	q := qp.send
	for id := range uint64(7) {
		write(t, q, id, driver.Unsignaled)
	}
	require.NoError(t, q.Commit())
	require.ErrorIs(t, q.transfer(7, driver.OpWrite, driver.Unsignaled, local, remote), driver.ErrNoSignal)
	require.NoError(t, q.Mark())
	assert.Equal(t, []uint32{0x700, 0x12301, 8, 0}, words(q.Ring, 7*blockSize, 4))
	require.ErrorIs(t, q.inline(8, driver.OpSend, ramp(1), 0), driver.ErrQueueFull)
	r.produce(abi.Mlx5CQEReqErr, r.entryFor(qp, 7))
	assert.Empty(t, r.poll())
	assert.Zero(t, q.Outstanding())

	qp.Reset()
	assert.Zero(t, count(q.Record))
	write(t, q, 9, 0)
	assert.Equal(t, []uint32{abi.Mlx5OpcodeRDMAWrite}, words(q.Ring, 0, 1))
}

func TestBindFencesTheNextRequest(t *testing.T) {
	q := newRig(t).qp(driver.RC).send
	flagsOfNext := func() uint32 {
		write(t, q, 1, 0)
		return words(q.Ring, newest(q)*blockSize, 3)[2]
	}
	bind := driver.Request{Op: driver.OpBind, Bind: driver.BindSpec{
		Type: driver.MWType2, OldKey: 0x500, NewKey: 0x501, Addr: 0x1000, Len: 64, LocalKey: 0x99,
		Access: driver.AccessRemoteWrite,
	}}
	require.NoError(t, q.Post(&bind))
	assert.Equal(t, []uint32{0x25, 0x1230c, 8, 0x500, 0xb0000000, 0x40000, 0, 0x203c6041}, words(q.Ring, 0, 8))
	assert.Equal(t, []uint32{0x2000, 0x12301, 0, 0, 0, 0x1000, 0, 64}, words(q.Ring, 64, 8))
	assert.Equal(t, []uint32{64, 0x99, 0, 0x1000}, words(q.Ring, 128, 4))
	q.Abort()
	assert.Equal(t, uint32(0x08), flagsOfNext(), "an aborted bind fences nothing")

	require.NoError(t, errors.Join(q.Post(&bind), q.Commit()))
	assert.Equal(t, uint32(0x28), flagsOfNext())
	q.Abort()
	assert.Equal(t, uint32(0x28), flagsOfNext(), "an aborted request does not use the fence up")
	assert.Equal(t, uint32(0x08), flagsOfNext())

	bind.Bind.Len = 1<<31 + 1
	assert.ErrorIs(t, q.Post(&bind), errors.ErrUnsupported)
}

func TestFrames(t *testing.T) {
	s := newRig(t)
	spec := s.spec(driver.RawPacket, usualCap)
	spec.MaxTSOHeader = 66
	q := s.create(spec).send
	for range len(q.Ring.Blocks()) - 1 { // Then the header wraps.
		q.Finish(queue.Entry{}, 0, 0, q.Body())
		q.Publish()
		q.RetireAt(uint16(newest(q)))
	}
	start := q.Head() * blockSize
	require.NoError(t, q.Post(&driver.Request{
		Op: driver.OpSendTSO, Flags: driver.Checksum, Header: ramp(54), MSS: 1460, Local: []driver.SGE{local},
		Len: local.Len,
	}))
	assert.Equal(t, []uint32{0x12307, 8, 0, 0, 0xc00005b4, 0, 0x00360001}, words(q.Ring, start+4, 7))
	assert.Equal(t, ramp(54)[34:], q.Ring.Bytes()[:20])
	assert.Equal(t, []uint32{8, 0x1a2b3c, 2, 0}, words(q.Ring, start+96, 4))

	start = q.Head() * blockSize
	require.NoError(t, q.inline(1, driver.OpSend, ramp(22), 0))
	assert.Equal(t, []uint32{0x00120001, 0x02030405, 0x06070809, 0x0a0b0c0d, 0x0e0f1011, 0x80000004, 0x12131415},
		words(q.Ring, start+28, 7))
	assert.ErrorIs(t, q.inline(1, driver.OpSend, ramp(17), 0), driver.ErrInvalid)
}

func TestABatchOutlivesItsDevice(t *testing.T) {
	d, err := newFakeKernel().open()
	require.NoError(t, err)
	qp, err := d.CreateQP(driver.QPSpec{Cap: usualCap})
	require.NoError(t, err)
	q := qp.SendQueue().(*sendQueue)
	qp.Release()
	require.NoError(t, d.Close())
	require.NoError(t, q.transfer(1, driver.OpWrite, 0, local, remote))
	q.Abort()
	q.Freer()()
}

func TestTheDataPathAllocatesNothing(t *testing.T) {
	r := newRig(t)
	qp, shared, data := r.qp(driver.UD), r.srq(4, nil), ramp(100)
	buffered := &driver.Request{Op: driver.OpSend, Local: []driver.SGE{local}}
	inline := &driver.Request{Op: driver.OpSend, Inline: data}
	ah, cs := &addressHandle{}, make([]driver.Completion, 4)
	assert.Zero(t, allocs.Count(100, func() {
		slot := shared.linked.head
		qp.send.Address(driver.Dest{AH: ah})
		err := errors.Join(qp.send.Post(buffered), qp.send.Post(inline),
			qp.send.Commit(), qp.recv.Post(3, local), shared.Post(4, local), r.cq.Arm(false))
		shared.retire(slot, true)
		r.produce(abi.Mlx5CQEReq, r.entryFor(qp, uint16(newest(qp.send))))
		r.produce(abi.Mlx5CQERespSend, r.entryFor(qp, 0))
		if n, pollErr := r.cq.Poll(cs); n != 2 || err != nil || pollErr != nil {
			t.Fatal(n, err, pollErr)
		}
	}))
}
