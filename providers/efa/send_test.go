package efa

import (
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/llq"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

func TestDescriptors(t *testing.T) {
	const (
		address = " 55000000 11111111 00000000 00000000 00000000 "
		local   = " 00100000 3c2b1a00 00000000 02000000 "
		remote  = " ddccbbaa 88776655 44332211 "
		unused  = " 00000000 00000000 00000000 00000000 "
	)
	one := []driver.SGE{testBuffer}
	for name, c := range map[string]struct {
		request driver.Request
		want    string
	}{
		"read": {driver.Request{Op: driver.OpRead, Local: one},
			"0000811c 21030100 00000000" + address + "00100000" + remote + local},
		"write": {driver.Request{Op: driver.OpWrite, Local: one},
			"0000821c 21030100 00000000" + address + "00100000" + remote + local},
		"write imm": {driver.Request{Op: driver.OpWriteImm, Local: one},
			"0000921c 21030100 04030201" + address + "00100000" + remote + local},
		"empty write": {driver.Request{Op: driver.OpWrite},
			"0000821c 21030100 00000000" + address + "00000000" + remote + "00000000 07000000 08000000 00000000"},
		"send": {driver.Request{Op: driver.OpSend, Local: one},
			"0000801c 21030100 00000000" + address + local + unused},
		"empty send": {driver.Request{Op: driver.OpSend}, "0000a01c 21030000 00000000" + address + unused + unused},
		"send list": {driver.Request{Op: driver.OpSend, Local: append(one, one...)},
			"0000801c 21030200 00000000" + address + local + local},
		"inline imm": {
			driver.Request{Op: driver.OpSendImm, Inline: []byte{0xaa, 0xbb}},
			"0000b01c 21030200 04030201" + address + "aabb0000 00000000 00000000 00000000" + unused,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 4, 4)
			r.send.nothing = driver.SGE{Addr: 8, Key: 7}
			*r.send.Staged() = llq.Descriptor{1, 1, 1, 0, 1, 1, 1, 1} // left by an earlier request
			c.request.Remote, c.request.Imm = testTarget, 0x01020304
			require.NoError(t, r.send.Post(&c.request))
			r.commit()
			assert.Equal(t, strings.ReplaceAll(c.want, " ", ""), hex.EncodeToString(kernel.Bytes(&r.send.ring[0])))
			assert.EqualValues(t, 1, *r.send.doorbell)
		})
	}
}

func TestRefusedRequestsStageNothing(t *testing.T) {
	r := newRig(t, 4, 4)
	require.ErrorIs(t, r.send.Post(&driver.Request{Op: driver.OpFetchAdd}), errors.ErrUnsupported)
	require.ErrorIs(t, r.send.Post(&driver.Request{Op: driver.OpWriteImm, Inline: []byte{1}}), errors.ErrUnsupported)
	require.ErrorIs(t, r.send.inline(1, driver.OpWrite, []byte{1}, 0), errors.ErrUnsupported)
	r.commit()
	assert.Zero(t, *r.send.doorbell)
	assert.Zero(t, r.send.Outstanding())
}

// The device finishes requests in any order, while batches are staged and abandoned, until the
// ring and the 16-bit counters have wrapped.
func TestIDsComeBackInAnyOrder(t *testing.T) {
	const depth = 21
	r := newRig(t, depth, 32)
	random := rand.New(rand.NewPCG(1, 2))
	type flight struct {
		id    uint64
		index uint16
	}
	var flying []flight
	var id, committed uint64
	for committed < 70_000 {
		var batch []flight
		for range random.IntN(depth - len(flying) + 1) {
			id++
			batch = append(batch, flight{id, r.read(id)})
		}
		if len(flying)+len(batch) == depth {
			require.ErrorIs(t, r.send.transfer(0, driver.OpSend, 0, testBuffer, testTarget), driver.ErrQueueFull)
		}
		random.Shuffle(len(flying), func(i, j int) { flying[i], flying[j] = flying[j], flying[i] })
		for range random.IntN(len(flying) + 1) {
			r.write(0, entry(abi.EFASendQueue, flying[0].index))
			require.True(t, r.poll(2)[0] == driver.Completion{ID: flying[0].id, QP: testQP, Op: driver.OpRead,
				Len: testBuffer.Len})
			flying = flying[1:]
		}
		if random.IntN(4) == 0 {
			r.send.Abort()
			batch = nil
		}
		r.commit()
		for _, f := range batch {
			meta := metaOf(&r.send.ring[committed%ringSlots])
			require.True(t, meta.ReqID == f.index &&
				uint64(meta.Ctrl2&1) == committed/ringSlots%2, "descriptor %d", committed)
			committed++
		}
		flying = append(flying, batch...)
		require.Len(t, flying, r.send.Outstanding())
		require.EqualValues(t, uint16(committed), *r.send.doorbell)
	}
}

// The race detector judges the hand-over between a poster and a poller.
func TestPostingAndPollingShareNoLock(t *testing.T) {
	const total = 5000
	r := newRig(t, 8, 8)
	posted := make(chan uint16, ringSlots)
	go func() {
		defer close(posted)
		for id := uint64(0); id < total; {
			d := r.send.Staged()
			if r.send.transfer(id, driver.OpSend, 0, testBuffer, testTarget) != nil {
				runtime.Gosched()
				continue
			}
			index := d.Fields().Meta.ReqID
			assert.NoError(t, r.send.Commit())
			posted <- index
			id++
		}
	}()
	var want uint64
	for index := range posted {
		r.write(0, entry(abi.EFASendQueue, index))
		require.Equal(t, want, r.poll(1)[0].ID)
		want++
	}
	assert.EqualValues(t, total, want)
}

func TestResetStartsTheRingsAgain(t *testing.T) {
	r := newRig(t, 4, 4)
	index := r.read(1)
	r.commit()
	require.NoError(t, r.recv.Post(2, testBuffer))
	r.Reset()
	assert.Zero(t, r.send.Outstanding()+r.recv.Outstanding())
	assert.False(t, r.send.Holds(index))
	r.read(3)
	r.commit()
	require.NoError(t, r.recv.Post(4, testBuffer))
	assert.Equal(t, []uint32{1, 1}, []uint32{*r.send.doorbell, *r.recv.doorbell})
}

func TestReceiveDescriptors(t *testing.T) {
	r := newRig(t, 4, 4)
	r.recv.nothing = driver.SGE{Addr: 8, Key: 7}
	require.NoError(t, r.recv.Post(1, driver.SGE{Addr: 1<<32 | 2, Len: 1 << 16, Key: 3}))
	require.NoError(t, r.recv.PostList(2, []driver.SGE{{Len: 1}, {Len: 2}, {Len: 3}}))
	require.NoError(t, r.recv.PostList(3, nil))
	require.ErrorIs(t, r.recv.PostMany(make([]driver.Receive, 2)), driver.ErrQueueFull)
	assert.Equal(t, []abi.EFARXDesc{
		{BufAddrLo: 2, BufAddrHi: 1, Length: 0xffff, LKeyCtrl: 0xc0000003},
		{ReqID: 1, Length: 1, LKeyCtrl: 0x40000000}, {Length: 2}, {Length: 3, LKeyCtrl: 0x80000000},
		{BufAddrLo: 8, ReqID: 2, LKeyCtrl: 0xc0000007},
		{},
	}, r.recv.ring[:6])
	assert.EqualValues(t, 5, *r.recv.doorbell)
}
