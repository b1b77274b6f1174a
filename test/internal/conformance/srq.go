package conformance

import (
	"slices"
	"strconv"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func srqTests() []test {
	const srq = uverbs.FeatureSRQ
	return slices.Concat(over(ordered, on(srq, "Shared", srqShared)), []test{
		on(srq, "Scatter", srqScatter),
		on(srq, "Full", srqFull),
		on(srq, "OutOfOrderPolling", srqOutOfOrder),
		on(srq, "Limit", srqLimit),
		on(srq|uverbs.FeatureSRQResize, "Resize", srqResize),
		on(srq, "Discarded", srqDiscarded),
		on(srq, "Drain", srqDrain),
		on(srq, "LastReceive", srqLastReceive).given(lastReceiveEvent),
	})
}

// A stock is an SRQ whose receive of each id has a slot of its own.
type stock struct {
	*uverbs.SRQ
	e     *env
	slots *uverbs.MR
}

const stockSlots, slotSize = 64, 64

func newStock(e *env, cfg uverbs.SRQConfig) *stock {
	e.Helper()
	return &stock{rig.Must(e.b.PD.CreateSRQ(cfg))(e), e, e.b.Alloc(stockSlots*slotSize, 0)}
}

func (s *stock) slot(id uint64) uverbs.Local {
	return s.slots.Section(int(id%stockSlots)*slotSize, slotSize)
}

func (s *stock) post(first uint64, n int) error {
	recvs := make([]uverbs.Recv, n)
	for i, id := range rig.Count(first, n) {
		recvs[i] = uverbs.Recv{ID: id, Buf: s.slot(id)}
	}
	return s.PostRecvs(recvs)
}

// connect returns the sending end of a new pair that receives from the stock.
func (s *stock) connect() *rig.End {
	s.e.Helper()
	x, _ := s.e.link(uverbs.QPConfig{}, uverbs.QPConfig{SRQ: s.SRQ}, uverbs.ConnectOptions{})
	return x
}

func (s *stock) send(x *rig.End, id uint64) {
	s.e.Helper()
	x.Do(func(b uverbs.Batch) { b.SendInline(id, 0, rig.Pattern(id, 16)) })
	if !s.e.does(acknowledged) {
		x.Do(func(b uverbs.Batch) { b.Read(id, uverbs.Remote{}, 0) })
	}
}

func (s *stock) received(x *rig.End, id uint64) {
	s.e.Helper()
	rig.Same(s.e, rig.Pattern(id, 16), x.Peer.Received(id).Payload(s.slot(id).Bytes()))
}

// pass sends messages that must land in the receives of those ids.
func (s *stock) pass(x *rig.End, ids ...uint64) {
	s.e.Helper()
	for _, id := range ids {
		s.send(x, id)
		s.received(x, id)
	}
}

// Two QPs draw on one stock, which goes round its ring several times.
func srqShared(e *env) {
	const depth = 4
	s := newStock(e, uverbs.SRQConfig{Depth: depth})
	senders := []*rig.End{s.connect(), s.connect()}
	require.NoError(e, s.post(0, depth))
	for id := range uint64(5 * depth) {
		s.pass(senders[id%3%2], id)
		require.NoError(e, s.PostRecv(id+depth, s.slot(id+depth)))
	}
	rig.Refused(e, senders[0].Peer.QP.PostRecv(1), uverbs.ErrInvalid, "SRQ")
	rig.Refused(e, s.Close(), uverbs.ErrBusy, senders[0].Peer.QP.String())
}

func srqScatter(e *env) {
	s := newStock(e, uverbs.SRQConfig{MaxSGE: 3})
	x := s.connect()
	from, to := x.Filled(1, 150, 0), scattered(s.slots, 4, 50)
	rig.Refused(e, s.PostRecv(1, to...), uverbs.ErrInvalid, "MaxSGE", "3")
	require.NoError(e, s.PostRecv(2, to[:3]...))
	require.NoError(e, s.PostRecv(3))
	x.Do(func(b uverbs.Batch) { b.Send(4, 0, from.Local()) })
	rig.Same(e, from.Bytes(), x.Peer.Received(2).Payload(joined(to)))
	if e.has(uverbs.FeatureImmediate) {
		x.Do(func(b uverbs.Batch) { b.WriteImm(5, uverbs.Remote{}, 6, 0) })
		requireImm(e, 6, x.Peer.Notified(3))
	}
}

func srqFull(e *env) {
	const depth = 5
	s := newStock(e, uverbs.SRQConfig{Depth: depth})
	require.Equal(e, uverbs.SRQAttr{Depth: depth, MaxSGE: 1}, rig.Must(s.Query())(e))
	rig.Refused(e, s.post(10, depth+1), uverbs.ErrQueueFull, strconv.Itoa(depth))
	require.NoError(e, s.post(0, depth))
	rig.Refused(e, s.PostRecv(20), uverbs.ErrQueueFull, s.String())
	x := s.connect()
	s.pass(x, 0)
	require.NoError(e, s.post(depth, 1))
	s.pass(x, rig.Count(1, depth)...)
}

// One receive stays unpolled while the others go round and round.
func srqOutOfOrder(e *env) {
	s := newStock(e, uverbs.SRQConfig{Depth: 2})
	slow, fast := s.connect(), s.connect()
	require.NoError(e, s.post(0, 1))
	s.send(slow, 0)
	for _, id := range rig.Count(1, 10) {
		require.NoError(e, s.post(id, 1))
		s.pass(fast, id)
	}
	s.received(slow, 0)
}

func srqLimit(e *env) {
	const depth, limit = 8, 4
	s, events := newStock(e, uverbs.SRQConfig{Depth: depth}), e.b.Events()
	x := s.connect()
	require.NoError(e, s.post(0, depth))
	rig.Refused(e, s.SetLimit(depth+1), uverbs.ErrInvalid, "limit")
	require.NoError(e, s.SetLimit(limit))
	s.pass(x, rig.Count(0, depth-limit)...)
	require.Equal(e, limit, rig.Must(s.Query())(e).Limit)
	require.Zero(e, events.Len())
	s.pass(x, depth-limit)
	require.Same(e, s.SRQ, rig.AwaitEvent(e, events, uverbs.EventSRQLimit).SRQ)
	require.Equal(e, e.does(limitClears), rig.Must(s.Query())(e).Limit == 0)
}

// Receives survive, both those that wait and one that has ended unpolled.
func srqResize(e *env) {
	s := newStock(e, uverbs.SRQConfig{Depth: 4})
	x := s.connect()
	require.NoError(e, s.post(0, 4))
	s.pass(x, 0)
	s.send(x, 1)
	rig.Refused(e, s.Resize(2), uverbs.ErrInvalid, "outstanding")
	require.NoError(e, s.Resize(40))
	require.NoError(e, s.post(4, 37))
	rig.Refused(e, s.post(41, 1), uverbs.ErrQueueFull, "40")
	s.received(x, 1)
	s.pass(x, rig.Count(2, 37)...)
	require.NoError(e, s.SetLimit(4))
	rig.Refused(e, s.Resize(3), uverbs.ErrInvalid, "limit of 4")
	require.NoError(e, s.SetLimit(0))
	require.NoError(e, s.Resize(3))
	require.Equal(e, 3, rig.Must(s.Query())(e).Depth)
	require.NoError(e, s.post(41, 1))
	rig.Refused(e, s.post(42, 1), uverbs.ErrQueueFull)
	s.pass(x, 39, 40, 41)
}

// Receives whose completions go with their QP are reported, and free their slots.
func srqDiscarded(e *env) {
	s := newStock(e, uverbs.SRQConfig{Depth: 4})
	closed, reset, kept := s.connect(), s.connect(), s.connect()
	require.NoError(e, s.post(0, 4))
	s.send(closed, 0)
	s.send(reset, 1)
	s.send(closed, 2)
	rig.Await(e, reset.Peer.RecvCQ.Ready())
	require.NoError(e, closed.Peer.QP.Close())
	discard(e, reset.Peer)
	require.Equal(e, []uint64{0, 2, 1}, s.Discarded())
	require.Empty(e, s.Discarded())
	rig.Quiet(e, closed.Peer.RecvCQ, reset.Peer.RecvCQ)
	require.NoError(e, s.post(4, 3))
	s.pass(kept, 3, 4, 5, 6)
}

// Draining one QP flushes none of the receives that the others still need.
func srqDrain(e *env) {
	s := newStock(e, uverbs.SRQConfig{})
	drained, kept := s.connect(), s.connect()
	require.NoError(e, s.post(0, 3))
	s.send(drained, 0)
	require.Equal(e, []uint64{0}, rig.IDs(rig.Must(drained.Peer.QP.Drain(rig.Context(e)))(e)))
	s.pass(kept, 1, 2)
}

func srqLastReceive(e *env) {
	s, events := newStock(e, uverbs.SRQConfig{}), e.b.Events()
	y := s.connect().Peer
	y.Move(uverbs.StateError)
	require.Same(e, y.QP, rig.AwaitEvent(e, events, uverbs.EventQPLastReceive).QP)
}
