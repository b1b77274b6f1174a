package conformance

import (
	"cmp"
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/allocs"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func allocationTests() []test {
	return append(over(everyType, on(0, "Messages", allocationMessages).given(allocationFree)),
		on(uverbs.FeatureRead|uverbs.FeatureWrite, "RDMA", allocationRDMA).given(allocationFree),
		on(uverbs.FeatureAtomics|uverbs.FeatureSRQ, "AtomicsAndSRQ", allocationAtomics).given(allocationFree),
		on(0, "FullQueue", allocationFullQueue).given(acknowledged),
	)
}

// A meter runs rounds of the data path, written the obvious way, with
// arguments on the stack.
type meter struct {
	e    *env
	wait func(*uverbs.CQ, int)
	err  error
}

func newMeter(e *env) *meter {
	m, ctx := &meter{e: e}, rig.Context(e)
	m.wait = func(cq *uverbs.CQ, n int) {
		var cs [4]uverbs.Completion
		for n > 0 && m.err == nil {
			got, err := cq.Wait(ctx, cs[:])
			for i := range got {
				m.note(cs[i].Err())
			}
			m.note(err)
			n -= got
		}
		m.note(rig.Err(cq.Poll(cs[:])))
	}
	return m
}

func (m *meter) note(err error) { m.err = cmp.Or(m.err, err) }

func (m *meter) requireNone(round func()) {
	m.e.Helper()
	const rounds = 30
	allocations := allocs.Count(rounds, round)
	require.NoError(m.e, m.err)
	require.Zero(m.e, allocations)
}

func allocationMessages(e *env) {
	x, y := e.pair(uverbs.QPConfig{MaxRecvSGE: 2})
	from, m := x.Filled(1, 16, 0), newMeter(e)
	pool := rig.Must(uverbs.NewPool(y.Alloc(256, 0), 128))(e)
	m.requireNone(func() {
		buf, _ := pool.Get()
		to := buf.Local()
		m.note(y.QP.PostRecv(1, to))
		m.note(y.QP.PostRecv(2, to.Section(0, 64), to.Section(64, 64)))
		m.note(y.QP.PostRecvs([]uverbs.Recv{{ID: 3, Buf: to}, {ID: 4, Buf: to}}))
		var data [16]byte
		b := x.Begin()
		defer b.Abort()
		b.Send(1, 0, from.Local())
		sendTagged(e, b, 2, 7, from.Section(0, 8), from.Section(8, 8))
		b.SendInline(3, 0, data[:])
		sendTaggedInline(e, b, 4, 7, data[:8], data[8:])
		m.note(b.Commit())
		m.wait(x.SendCQ, 4)
		m.wait(y.RecvCQ, 4)
		m.note(pool.Put(buf))
	})
}

func allocationRDMA(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	here, there, m := x.Sink(64), y.Alloc(64, remoteAccess), newMeter(e)
	m.requireNone(func() {
		m.note(y.QP.PostRecv(1))
		b := x.Begin()
		b.Write(1, there.Remote().Section(8, 8), 0, here.Section(0, 8))
		if e.has(uverbs.FeatureImmediate) {
			b.WriteImm(2, there.Remote(), 7, 0, here.Local())
		} else {
			b.Send(2, 0)
		}
		b.Read(3, there.Remote(), 0, here.Local())
		m.note(b.Commit())
		m.wait(x.SendCQ, 3)
		m.wait(y.RecvCQ, 1)
	})
}

func allocationAtomics(e *env) {
	s := newStock(e, uverbs.SRQConfig{})
	x, m := s.connect(), newMeter(e)
	result, counter := x.Alloc(wordSize, 0), e.b.Alloc(wordSize, uverbs.AccessRemoteAtomic)
	m.requireNone(func() {
		m.note(s.PostRecv(1, s.slot(1)))
		b := x.Begin()
		b.FetchAdd(1, counter.Remote(), 1, uverbs.Unsignaled, result.Local())
		b.CompareSwap(2, counter.Remote(), 1, 0, 0, result.Local())
		b.Send(3, uverbs.Fence, result.Local())
		m.note(b.Commit())
		m.wait(x.SendCQ, 2)
		m.wait(x.Peer.RecvCQ, 1)
	})
}

// A full queue is back-pressure, which a busy program meets all the time.
func allocationFullQueue(e *env) {
	x, _ := e.pair(uverbs.QPConfig{SendDepth: 1, RecvDepth: 1})
	x.Recv(1)
	stall(x, 2, 1)
	full := true
	newMeter(e).requireNone(func() {
		b := x.Begin()
		b.Send(3, 0)
		full = errors.Is(b.Commit(), uverbs.ErrQueueFull) && errors.Is(x.QP.PostRecv(4), uverbs.ErrQueueFull) && full
	})
	require.True(e, full)
}
