//go:build linux && (amd64 || arm64)

package mlx5

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/allocs"
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/wqe"
	"github.com/goverbs/goverbs/mmio"
)

func write(tb testing.TB, q *sendQueue, id uint64, flags driver.Flags) {
	tb.Helper()
	require.NoError(tb, q.Transfer(id, driver.OpWrite, flags, local, remote))
}

// These bytes were captured from libmlx5.
func TestKnownBytes(t *testing.T) {
	q := newRig(t).qp(driver.RC).send
	write(t, q, 1, 0)
	require.NoError(t, q.Inline(2, driver.OpSend, 0, ramp(32), remote))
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

// The short cuts must write what the general path writes, at every place in the ring.
func TestTheLaneMatchesPost(t *testing.T) {
	fast, slow := newRig(t).qp(driver.RC).send, newRig(t).qp(driver.RC).send
	random := rand.New(rand.NewPCG(1, 2))
	for id := range uint64(3000) {
		op := []driver.Op{driver.OpSend, driver.OpWrite, driver.OpRead}[random.IntN(3)]
		r := driver.Request{ID: id, Op: op, Flags: driver.Flags(random.IntN(8)), Remote: remote}
		if op == driver.OpRead || random.IntN(3) == 0 {
			r.Local, r.Len = []driver.SGE{local}, local.Len
			require.NoError(t, fast.Transfer(id, op, r.Flags, local, remote))
		} else {
			r.Inline = ramp(400)[random.IntN(100):][:1+random.IntN(1+random.IntN(300))]
			r.Len = uint32(len(r.Inline))
			require.NoError(t, fast.Inline(id, op, r.Flags, r.Inline, remote))
		}
		require.NoError(t, errors.Join(slow.Post(&r), fast.Commit(), slow.Commit()))
		require.True(t, slices.Equal(slow.Ring.Bytes(), fast.Ring.Bytes()), "request %d", id)
		for _, q := range []*sendQueue{fast, slow} {
			entry, ok := q.retire(uint16(newest(q)))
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
			require.NoError(t, q.Inline(id, driver.OpSend, flags, data[:1+random.IntN(300)], remote))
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
	q := newRig(t).qp(driver.RC).send
	halves, ring := halvesOf(q.register), q.Ring.Blocks()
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
	require.NoError(t, q.Inline(4, driver.OpSend, 0, ramp(300), remote))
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

func TestASharedRegisterIsRungInTurn(t *testing.T) {
	r := newRig(t, func(k *fakeKernel) { k.uarsLeft = 4 })
	var queues []*sendQueue
	for range 12 {
		if q := r.qp(driver.RC).send; q.register.shared && (queues == nil || q.register == queues[0].register) {
			queues = append(queues, q)
		}
	}
	require.Len(t, queues, 4)
	register := queues[0].register
	first := halvesOf(register)[0]
	var posters sync.WaitGroup
	for _, q := range queues {
		posters.Go(func() {
			for range 20_000 {
				mine := driver.SGE{Addr: uint64(q.number), Len: 1}
				err := errors.Join(q.Transfer(1, driver.OpWrite, 0, mine, remote), q.Commit())
				q.retire(uint16(newest(q)))
				ticket := register.lock.Lock()
				entry := words(wqe.RingOf(kernel.Bytes(first)), 0, 12)
				register.lock.Unlock(ticket)
				if err != nil || entry[1]>>8 != entry[11] {
					t.Errorf("error %v, and the register holds %x", err, entry)
					return
				}
			}
		})
	}
	posters.Wait()
	assert.Same(t, first, register.Next(), "after an even number of doorbells")
}

func TestFullQueueAndMarker(t *testing.T) {
	r := newRig(t)
	qp := r.qp(driver.RC)
	q := qp.send
	for id := range uint64(7) {
		write(t, q, id, driver.Unsignaled)
	}
	require.NoError(t, q.Commit())
	require.ErrorIs(t, q.Transfer(7, driver.OpWrite, driver.Unsignaled, local, remote), driver.ErrNoSignal)
	require.NoError(t, q.Mark())
	assert.Equal(t, []uint32{0x700, 0x12301, 8, 0}, words(q.Ring, 7*blockSize, 4))
	require.ErrorIs(t, q.Inline(8, driver.OpSend, 0, ramp(1), remote), driver.ErrQueueFull)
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
		Type: driver.MWType2, OldKey: 0x500, NewKey: 0x501, Addr: 0x1000, Len: 64, LocalKey: 0x99, Access: driver.AccessRemoteWrite,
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
	q.Skew = uint32(len(q.blocks)) - 1 // the header wraps
	start := q.Head() * blockSize
	require.NoError(t, q.Post(&driver.Request{
		Op: driver.OpSendTSO, Flags: driver.Checksum, Header: ramp(54), MSS: 1460, Local: []driver.SGE{local}, Len: local.Len,
	}))
	assert.Equal(t, []uint32{0x12307, 8, 0, 0, 0xc00005b4, 0, 0x00360001}, words(q.Ring, start+4, 7))
	assert.Equal(t, ramp(54)[34:], q.Ring.Bytes()[:20])
	assert.Equal(t, []uint32{8, 0x1a2b3c, 2, 0}, words(q.Ring, start+96, 4))

	start = q.Head() * blockSize
	require.NoError(t, q.Inline(1, driver.OpSend, 0, ramp(22), remote))
	assert.Equal(t, []uint32{0x00120001, 0x02030405, 0x06070809, 0x0a0b0c0d, 0x0e0f1011, 0x80000004, 0x12131415}, words(q.Ring, start+28, 7))
	assert.ErrorIs(t, q.Inline(1, driver.OpSend, 0, ramp(17), remote), driver.ErrInvalid)
}

func TestABatchOutlivesItsDevice(t *testing.T) {
	d, err := newFakeKernel().open()
	require.NoError(t, err)
	qp, err := d.CreateQP(driver.QPSpec{Cap: usualCap})
	require.NoError(t, err)
	q := qp.SendQueue()
	qp.Release()
	require.NoError(t, d.Close())
	require.NoError(t, q.Transfer(1, driver.OpWrite, 0, local, remote))
	q.Abort()
	q.Free()
}

func TestTheDataPathAllocatesNothing(t *testing.T) {
	r := newRig(t)
	qp, shared, data := r.qp(driver.UD), r.srq(4, nil), ramp(100)
	ah, cs := &addressHandle{}, make([]driver.Completion, 4)
	assert.Zero(t, allocs.Count(100, func() {
		slot := shared.free.head
		qp.send.Address(driver.Dest{AH: ah})
		err := errors.Join(qp.send.Transfer(1, driver.OpSend, 0, local, remote), qp.send.Inline(2, driver.OpSend, 0, data, remote),
			qp.send.Commit(), qp.receiver.own.Post(3, local), shared.Post(4, local), r.cq.Arm(false))
		shared.retire(slot)
		r.produce(abi.Mlx5CQEReq, r.entryFor(qp, uint16(newest(qp.send))))
		r.produce(abi.Mlx5CQERespSend, r.entryFor(qp, 0))
		if n, pollErr := r.cq.Poll(cs); n != 2 || err != nil || pollErr != nil {
			t.Fatal(n, err, pollErr)
		}
	}))
}
