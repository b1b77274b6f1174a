//go:build linux && (amd64 || arm64)

package mlx5

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

func TestReceives(t *testing.T) {
	r := newRig(t)
	qp := r.create(r.spec(driver.RC, driver.QPCap{MaxRecvWR: 5, MaxRecvSGE: 2}))
	q := qp.recv
	require.NoError(t, q.Post(1, driver.SGE{Len: math.MaxInt32, Key: 9}))
	require.NoError(t, q.PostList(2, []driver.SGE{local, local}))
	require.NoError(t, q.PostList(3, nil))
	require.ErrorIs(t, q.PostMany(make([]driver.Receive, 3)), driver.ErrQueueFull)
	require.NoError(t, q.PostMany([]driver.Receive{{ID: 4, Buf: local}, {ID: 5, Buf: local}}))
	require.ErrorIs(t, q.Post(6, local), driver.ErrQueueFull)
	assert.Equal(t, []uint32{
		math.MaxInt32, 9, 0, 0, 0, 0x100, 0, 0,
		8, 0x1a2b3c, 2, 0, 8, 0x1a2b3c, 2, 0,
		0, 0x100, 0, 0, 0, 0, 0, 0,
		8, 0x1a2b3c, 2, 0, 0, 0x100, 0, 0,
	}, words(q.Ring, 0, 32))
	assert.Equal(t, uint32(5), count(&qp.record[abi.Mlx5RcvDBR]))
	for range 5 {
		r.produce(abi.Mlx5CQERespSend, r.entryFor(qp, 0))
	}
	assert.Equal(t, []uint64{1, 2, 3, 4, 5}, ids(r.poll()))
	assert.Zero(t, q.Outstanding())
}

func TestRawReceivesAreHiddenUntilRTR(t *testing.T) {
	qp := newRig(t).qp(driver.RawPacket)
	for _, state := range []driver.QPState{driver.StateRTR, driver.StateError} {
		require.NoError(t, qp.recv.Post(1, local))
		require.Zero(t, count(&qp.record[abi.Mlx5RcvDBR]))
		require.NoError(t, qp.Modify(&driver.QPAttr{Mask: driver.MaskState, State: state}))
		require.Equal(t, uint32(1), count(&qp.record[abi.Mlx5RcvDBR]))
		qp.Reset()
	}
}

// An srqReader follows an SRQ's links as the device would.
type srqReader struct {
	*srq
	next  uint16
	taken uint16
}

// fetch returns the next posted WQE and the address of its buffer.
func (s *srqReader) fetch() (index uint16, addr uint64, ok bool) {
	if uint32(s.taken) == count(&s.record[recordPosted]) {
		return 0, 0, false
	}
	index = s.next
	entry := words(s.ring, uint32(index)*s.wqeSize, 8)
	s.next, s.taken = uint16(entry[0]), s.taken+1
	return index, uint64(entry[7]), true
}

func TestSharedReceivesEndInAnyOrder(t *testing.T) {
	type fetched struct {
		index uint16
		id    uint64
	}
	for _, limit := range []uint32{8, 1 << 15} { // without and with WQEs that rest
		r := newRig(t, func(k *fakeKernel) { k.context.MaxSRQRecvWR = limit })
		shared, random := &srqReader{srq: r.srq(7, nil)}, rand.New(rand.NewPCG(5, 6))
		spec := r.spec(driver.RC, driver.QPCap{})
		spec.SRQ = shared.srq
		qp := r.create(spec)
		var held []fetched
		for id := uint64(1); id < 70_000; {
			for random.IntN(4) > 0 && shared.Post(id, driver.SGE{Addr: id, Len: 1}) == nil {
				id++
			}
			for index, addr, ok := shared.fetch(); ok; index, addr, ok = shared.fetch() {
				held = append(held, fetched{index, addr})
			}
			require.Equal(t, len(held), shared.Outstanding())
			require.LessOrEqual(t, len(held), 7)
			random.Shuffle(len(held), func(i, j int) { held[i], held[j] = held[j], held[i] })
			want, n := []uint64{}, random.IntN(len(held)+1)
			for _, f := range held[:n] {
				e := r.entryFor(qp, f.index)
				if random.IntN(8) == 0 { // it must come back, with its buffer
					failure(&e).Syndrome, failure(&e).VendorErrSynd = abi.Mlx5CQESyndromeRemoteAbortedErr, vendorPageFault
					r.produce(abi.Mlx5CQERespErr, e)
				} else {
					r.produce(abi.Mlx5CQERespSend, e)
					want = append(want, f.id)
				}
			}
			held = slices.Delete(held, 0, n)
			require.True(t, slices.Equal(want, ids(r.poll())))
		}
	}
}

func TestXRCReceivesInBothVersions(t *testing.T) {
	for _, r := range []*rig{newRig(t), newRig(t, version0)} {
		r.qp(driver.RC)
		shared := r.srq(2, r.cq)
		shared.Attach()
		require.ErrorIs(t, shared.PostMany(make([]driver.Receive, 3)), driver.ErrQueueFull)
		require.NoError(t, shared.PostMany([]driver.Receive{{ID: 5, Buf: local}, {ID: 6, Buf: local}}))
		e := abi.Mlx5CQE64{SRQN: abi.ToBE32(srqNumber), SopDropQPN: abi.ToBE32(0x999), WQECounter: abi.ToBE16(1)}
		if r.device.indexed() {
			e.SRQN = abi.ToBE32(1)
		}
		r.produce(abi.Mlx5CQERespSend, e)
		assert.Equal(t, []driver.Completion{{ID: 6, QP: 0x999, Op: driver.OpRecv, FromSRQ: true}}, r.poll())
	}
}
