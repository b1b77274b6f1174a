package efa

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

func TestReceiveCompletions(t *testing.T) {
	received := driver.Completion{ID: 9, QP: testQP, Op: driver.OpRecv, Len: 0x1234, SourceLID: 5, SourceQP: 6}
	withImm := received
	withImm.Flags, withImm.Imm = driver.HasImm, 0x01020304
	written := withImm
	written.Op, written.Len = driver.OpRecvWriteImm, 0x71234
	for flags, want := range map[byte]driver.Completion{0: received, 0x08: withImm, 0x28: written} {
		r := newRig(t, 4, 4)
		require.NoError(t, r.recv.Post(9, testBuffer))
		e := entry(abi.EFARecvQueue, 0)
		e[3] |= flags
		copy(e[6:], []byte{0x34, 0x12, 5, 0, 6, 0, 4, 3, 2, 1, 7, 0})
		r.write(1, e)
		assert.Equal(t, []driver.Completion{want}, r.poll(4))
	}
}

func TestEveryFailureHasAStatusAndWords(t *testing.T) {
	r := newRig(t, 4, 4)
	for code := 1; code < 256; code++ {
		e := entry(abi.EFASendQueue, r.read(1))
		r.commit()
		e[2] = byte(code)
		r.write(0, e)
		c := r.poll(1)[0]
		known := code <= abi.EFACompStatusLocalErrorUnreachRemote || code == abi.EFACompStatusRemoteErrorFeatureMismatch
		assert.Equal(t, driver.Completion{ID: 1, QP: testQP, Op: driver.OpRead, Status: c.Status, Vendor: uint32(code),
			Driver: 17}, c)
		assert.NotEqual(t, driver.StatusSuccess, c.Status)
		assert.Equal(t, known, c.Status != driver.StatusGeneral, code)
		assert.Equal(t, known, explain(c.Vendor) != "", code)
	}
}

func TestABusySubCQDoesNotStarveAnother(t *testing.T) {
	r := newRig(t, 8, 8)
	for id := range uint64(8) {
		r.write(0, entry(abi.EFASendQueue, r.read(id)))
	}
	r.commit()
	require.NoError(t, r.recv.Post(100, testBuffer))
	r.write(1, entry(abi.EFARecvQueue, 0))
	assert.EqualValues(t, 0, r.poll(1)[0].ID)
	assert.EqualValues(t, 100, r.poll(1)[0].ID)
	assert.Len(t, r.poll(16), 7)
}

func TestCQDoorbell(t *testing.T) {
	r := newRig(t, 4, 4)
	r.write(1, entry(abi.EFASendQueue, r.read(1)))
	r.commit()
	r.poll(4)
	assert.Equal(t, uint32(1), *r.cq.doorbell)
	for _, want := range []uint32{0x80000001, 0xa0000001, 0xc0000001, 0xe0000001, 0x80000001} {
		require.NoError(t, r.cq.Arm(false))
		r.poll(4) // finds nothing, and so leaves the doorbell alone
		assert.Equal(t, want, *r.cq.doorbell)
		r.cq.Notified()
	}
	assert.ErrorIs(t, r.cq.Arm(true), errors.ErrUnsupported)
}

func TestAnEntryThatMatchesNoRequestIsConsumed(t *testing.T) {
	for name, spoil := range map[string]func(e []byte){
		"id out of range":    func(e []byte) { e[1] = 1 },
		"id that is free":    func(e []byte) { e[0] = 3 },
		"unknown queue kind": func(e []byte) { e[3] = 3 << 1 },
		"unsolicited":        func(e []byte) { e[3] |= 0x80 },
		"unknown QP":         func(e []byte) { e[4]++ },
		"earlier QP":         func(e []byte) { e[5]++ },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 4, 4)
			good := entry(abi.EFASendQueue, r.read(7))
			r.commit()
			r.read(8)
			bad := slices.Clone(good)
			spoil(bad)
			r.write(0, bad)
			r.write(0, good)
			r.write(0, good)
			cs := make([]driver.Completion, 4)
			for want := range 2 { // the second time, for the repeated entry
				n, err := r.cq.Poll(cs)
				require.ErrorIs(t, err, driver.ErrCorrupt)
				require.Equal(t, want, n)
			}
			assert.EqualValues(t, 7, cs[0].ID)
			assert.Empty(t, r.poll(4))
		})
	}
}

func TestAStagedRequestIsNotOutstanding(t *testing.T) {
	r := newRig(t, 4, 4)
	r.write(0, entry(abi.EFASendQueue, r.read(1)))
	_, err := r.cq.Poll(make([]driver.Completion, 1))
	assert.ErrorIs(t, err, driver.ErrCorrupt)
}

func TestACQCannotOverrun(t *testing.T) {
	r := newRig(t, 4, 4) // The send queue takes the ring's surplus; all others share the depth.
	other := newTestQP(r.cq, testQP+1, 4)
	for id := range uint64(4) {
		r.read(id)
	}
	r.commit()
	require.NoError(t, r.recv.Reserve(3))
	require.ErrorIs(t, other.recv.Reserve(2), driver.ErrQueueFull)
	require.NoError(t, other.recv.Post(0, testBuffer))
	require.NoError(t, r.recv.PostMany(make([]driver.Receive, 3)))
	send := func() error {
		require.NoError(t, other.send.transfer(0, driver.OpSend, 0, testBuffer, testTarget))
		return other.send.Commit()
	}
	require.ErrorIs(t, r.recv.Post(0, testBuffer), driver.ErrQueueFull)
	require.ErrorContains(t, send(), "overrun")
	assert.Zero(t, *other.send.doorbell)

	r.write(0, entry(abi.EFARecvQueue, 0))
	r.poll(1)
	require.NoError(t, send(), "polling makes room")
	other.Reset()
	assert.EqualValues(t, 2, r.cq.budget.granted.Load()-r.cq.budget.spent.Load())
	r.Detach()
	assert.EqualValues(t, 4, r.cq.budget.granted.Load()-r.cq.budget.spent.Load())
	assert.Equal(t, 4, r.cq.budget.unbooked)
}

// FuzzPoll feeds the CQ any bytes. Whatever they are, each request ends at most once, and only
// those that ended free their slots.
func FuzzPoll(f *testing.F) {
	f.Add(entry(abi.EFASendQueue, 0))
	f.Add(slices.Concat(entry(abi.EFARecvQueue, 3), entry(abi.EFARecvQueue, 3), entry(abi.EFASendQueue, 9)))
	f.Add([]byte{1, 0, 14, 0x2c, 0x05, 0x10, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		const depth = 4
		r := newRig(t, depth, 2*depth)
		open := map[uint64]bool{}
		for id := range uint64(depth) {
			r.read(id)
			require.NoError(t, r.recv.Post(depth+id, testBuffer))
			open[id], open[depth+id] = true, true
		}
		r.commit()
		cs := make([]driver.Completion, 2)
		for e := range slices.Chunk(data, int(longEntrySize)) {
			r.write(int(e[len(e)-1])%testSubs, e)
			n, err := r.cq.Poll(cs)
			require.True(t, n == 1 && err == nil || n == 0 && errors.Is(err, driver.ErrCorrupt), "%d, %v", n, err)
			for _, c := range cs[:n] {
				require.True(t, open[c.ID])
				delete(open, c.ID)
			}
			require.Len(t, open, r.send.Outstanding()+r.recv.Outstanding())
		}
	})
}

func TestAnUnsolicitedWriteUsesNoReceive(t *testing.T) {
	r := newRig(t, 4, 4)
	r.Detach()
	r.recv.unsolicited = true
	r.Attach()
	require.NoError(t, r.recv.Post(9, testBuffer))
	e := entry(abi.EFARecvQueue, 0)
	e[3] |= abi.EFACDescCommonUnsolicitedMask | abi.EFACDescCommonHasImmMask | abi.EFARDMAWrite<<4
	r.write(0, e)
	c := r.poll(2)[0]
	assert.True(t, c.ID == 0 && c.Op == driver.OpRecvWriteImm && c.Flags&driver.Unsolicited != 0, "%+v", c)
	assert.Equal(t, 1, r.recv.Outstanding())
}
