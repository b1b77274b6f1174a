//go:build integration && linux

package efa

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/uverbs"
)

func TestEveryFormOfSend(t *testing.T) {
	const imm = 0x01020304
	for _, kind := range []uverbs.QPType{uverbs.SRD, uverbs.UD} {
		a, b := newPair(t, uverbs.QPConfig{Type: kind, MaxRecvSGE: 2})
		out, in := a.mr.Bytes(), b.mr.Bytes()
		for name, c := range map[string]struct {
			size   int
			hasImm bool
			fill   func(uverbs.Batch)
		}{
			"empty":   {0, false, func(q uverbs.Batch) { q.Send(1, 0) }},
			"the MTU": {mtu, false, func(q uverbs.Batch) { q.Send(1, 0, a.mr.Section(0, mtu)) }},
			"list": {300, true,
				func(q uverbs.Batch) { q.SendImm(1, imm, 0, a.mr.Section(0, 100), a.mr.Section(100, 200)) }},
			"inline":     {32, false, func(q uverbs.Batch) { q.SendInline(1, 0, out[:32]) }},
			"inline imm": {7, true, func(q uverbs.Batch) { q.SendImmInline(1, imm, 0, out[:3], out[3:7]) }},
		} {
			what := kind.String() + " " + name
			b.mr.Clear()
			b.receive(2, b.mr.Section(0, 50), b.mr.Section(50, 1<<16)) // more than a descriptor's length field holds
			a.post(c.fill)
			sent, got := a.succeed(1)[0], b.succeed(1)[0]
			assert.Equal(t, c.size, sent.Len(), what)
			assert.Equal(t, out[:c.size], got.Payload(in), what)
			assert.Equal(t, a.qp.Number(), got.SourceQP(), what)
			value, hasImm := got.Imm()
			assert.True(t, hasImm == c.hasImm && (value == imm) == hasImm, what)
		}
	}
}

// One batch is several times what the device takes at a doorbell, and fills the whole ring.
func TestALongBatchEndsOutOfOrder(t *testing.T) {
	const count, size = 64, 512
	a, b := newPair(t, srd)
	var sendOrder, arrivalOrder []uint64
	for range 5 {
		for i := range count {
			b.receive(uint64(i), b.mr.Section(i*size, size))
		}
		a.post(func(q uverbs.Batch) {
			for i := range count {
				q.SendImm(uint64(i), uint32(i), 0, a.mr.Section(i*size, size))
			}
		})
		require.ErrorIs(t, a.try(func(q uverbs.Batch) { q.Send(0, 0) }), uverbs.ErrQueueFull)
		sendOrder, arrivalOrder = ids(a.succeed(count)), nil
		for _, c := range b.succeed(count) {
			i, _ := c.Imm()
			arrivalOrder = append(arrivalOrder, uint64(i))
			require.Equal(t, a.mr.Section(int(i)*size, size).Bytes(), b.mr.Section(int(c.ID())*size, size).Bytes())
		}
		require.ElementsMatch(t, upTo(count), sendOrder)
		require.False(t, slices.IsSorted(sendOrder) || slices.IsSorted(arrivalOrder))
	}
}

// A send that waits for a receive keeps its id while the ring laps it many times.
func TestOneRequestOutlastsManyLaps(t *testing.T) {
	a, b := newPair(t, uverbs.QPConfig{Type: uverbs.SRD, SendDepth: 4})
	slow := newNode(t, srd)
	require.NoError(t, slow.qp.Activate())
	a.post(func(q uverbs.Batch) {
		q.To(slow.endpoint().Dest(a.peer.AH))
		q.SendInline(99, 0, []byte("late"))
	})
	for range 40 {
		require.NoError(t, b.qp.PostRecvs(make([]uverbs.Recv, 3)))
		a.post(func(q uverbs.Batch) { q.Send(0, 0); q.Send(1, 0); q.Send(2, 0) })
		require.ElementsMatch(t, upTo(3), ids(a.succeed(3)))
		b.succeed(3)
	}
	slow.receive(1, slow.mr.Local())
	assert.EqualValues(t, 99, a.succeed(1)[0].ID())
	assert.Equal(t, "late", string(slow.succeed(1)[0].Payload(slow.mr.Bytes())))
}

func TestRead(t *testing.T) {
	a, b := newPair(t, srd)
	if a.lacks(uverbs.FeatureRead) {
		return
	}
	a.post(func(q uverbs.Batch) {
		q.Read(0, b.mr.Remote(), 0, a.mr.Section(0, 1))
		q.Read(1, b.mr.Remote().Section(1, memorySize-1), 0, uverbs.Local{}, a.mr.Section(1, memorySize-1))
		q.Read(2, uverbs.Remote{}, 0)
	})
	for _, c := range a.succeed(3) {
		assert.Equal(t, uverbs.OpRead, c.Op())
		assert.Equal(t, []int{1, memorySize - 1, 0}[c.ID()], c.Len())
	}
	assert.True(t, bytes.Equal(b.mr.Bytes(), a.mr.Bytes()))
}

func TestWrite(t *testing.T) {
	const long = 0x12345 // more than the 16 bits of a short completion entry
	a, b := newPair(t, srd)
	if a.lacks(uverbs.FeatureWrite) {
		return
	}
	for size, local := range map[int]uverbs.Local{long: a.mr.Section(0, long), 0: {}} {
		b.receive(7)
		a.post(func(q uverbs.Batch) { q.WriteImm(1, b.mr.Remote(), 0xcafe, 0, local) })
		assert.Equal(t, uverbs.OpWriteImm, a.succeed(1)[0].Op())
		c := b.succeed(1)[0]
		imm, _ := c.Imm()
		assert.Equal(t, []any{uverbs.OpRecvWriteImm, size, uint32(0xcafe)}, []any{c.Op(), c.Len(), imm})
	}
	a.post(func(q uverbs.Batch) {
		q.Write(2, b.mr.Remote().Section(long, memorySize-long), 0, a.mr.Section(long, memorySize-long))
	})
	a.succeed(1)
	assert.True(t, bytes.Equal(a.mr.Bytes(), b.mr.Bytes()))
}

// Neighbouring QPs get different sub-CQs, which all wrap.
func TestManyQPsShareACQ(t *testing.T) {
	const rounds = 30
	a := newNode(t, srd)
	a.cq = must(a.dev.CreateCQ(uverbs.CQConfig{Depth: 8}))(t)
	a.aimAt(a.endpoint())
	qps := make([]*uverbs.QP, 4)
	want := map[uint32]int{}
	for i := range qps {
		qps[i] = must(a.pd.CreateQP(uverbs.QPConfig{Type: uverbs.SRD, SendCQ: a.cq, SendDepth: 2, RecvDepth: 2}))(t)
		require.NoError(t, qps[i].Activate())
		want[qps[i].Number()] = 2 * rounds
	}
	got := map[uint32]int{}
	for range rounds {
		for i, qp := range qps {
			a.qp, a.peer.QP = qp, qps[(i+1)%len(qps)].Number()
			a.receive(uint64(qp.Number()))
			a.post(func(q uverbs.Batch) { q.Send(uint64(qp.Number()), 0) })
		}
		for _, c := range a.succeed(2 * len(qps)) {
			require.EqualValues(t, c.ID(), c.QP())
			got[c.QP()]++
		}
	}
	assert.Equal(t, want, got)
}

// The model flushes a closed QP's requests, and hands its number to the next one.
func TestASuccessorSeesNothingOfAClosedQP(t *testing.T) {
	guest.CheckLeaks(t)
	a, b := newPair(t, srd)
	b.receive(1)
	a.post(func(q uverbs.Batch) { q.Send(1, 0) })
	b.succeed(1)
	a.receive(8)
	a.post(func(q uverbs.Batch) { q.Send(9, 0) }) // b has no receive for it
	number := a.qp.Number()
	require.NoError(t, a.qp.Close())
	a.qp = must(a.pd.CreateQP(uverbs.QPConfig{Type: uverbs.SRD, SendCQ: a.cq}))(t)
	require.Equal(t, number, a.qp.Number())
	require.NoError(t, a.qp.Activate())
	b.receive(2)
	a.post(func(q uverbs.Batch) { q.Send(2, 0) })
	b.succeed(1)
	assert.EqualValues(t, 2, a.succeed(1)[0].ID())
	assert.Zero(t, must(a.cq.Poll(make([]uverbs.Completion, 1)))(t))
}

func TestDrainAndReset(t *testing.T) {
	a, b := newPair(t, srd)
	a.receive(0, a.mr.Local())
	a.post(func(q uverbs.Batch) { q.Send(1, 0); q.Send(2, 0) }) // b has no receive for them
	cs := must(a.qp.Drain(t.Context()))(t)
	require.ElementsMatch(t, upTo(3), ids(cs))
	for i := range cs {
		require.ErrorIs(t, cs[i].Err(), uverbs.ErrFlushed)
	}
	require.NoError(t, a.qp.Reset())
	require.NoError(t, a.qp.Activate())
	a.receive(3)
	a.peer.QP = a.qp.Number()
	a.post(func(q uverbs.Batch) { q.Send(4, 0) })
	assert.ElementsMatch(t, []uint64{3, 4}, ids(a.succeed(2)))
	assert.Zero(t, must(b.cq.Poll(cs))(t))
}
