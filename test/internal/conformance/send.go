package conformance

import (
	"math"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func sendTests() []test {
	return slices.Concat(
		over(everyType,
			on(0, "Sizes", sendSizes),
			on(uverbs.FeatureImmediate, "Immediate", sendImmediate),
			on(0, "Inline", sendInline),
			on(0, "ScatterGather", sendScatterGather),
			on(0, "Empty", sendEmpty),
		),
		over(readers, on(0, "LateReceive", sendLateReceive).given(acknowledged)),
		[]test{on(0, "IDs", sendIDs), on(0, "ToItself", sendToItself).given(endpoints),
			on(0, "OneCQ", sendOneCQ)},
		[]test{on(uverbs.FeatureScatterToCQE, "InCompletion", sendInCompletion),
			on(0, "OwnDoorbells", sendOwnDoorbells)},
		[]test{on(uverbs.FeatureUnsolicitedWrites, "Unsolicited", sendUnsolicited)},
	)
}

// sizesUpTo returns lengths around the edges of cache lines and packets.
func sizesUpTo(most, mtu int) []int {
	sizes := []int{1, 3, 63, 64, 65, mtu - 1, mtu, mtu + 1, 3*mtu + 5}
	return append(slices.DeleteFunc(sizes, func(n int) bool { return n >= most }), most)
}

// largestMessage is the size of the longest send that the tests make.
func largestMessage(e *env, end *rig.End) int {
	const plenty = 128 << 10
	if e.kind == uverbs.UD {
		return port(e, end).MTU
	}
	return min(port(e, end).MaxMessageSize, plenty)
}

func sendSizes(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	most := largestMessage(e, x)
	from, to := x.Filled(1, most+1, 0), y.Alloc(y.Room(most)+2, 0)
	for i, size := range sizesUpTo(most, port(e, x).MTU) {
		id := uint64(i)
		to.Clear()
		y.Recv(id, to.Section(1, y.Room(most)))
		x.Post(func(b uverbs.Batch) { b.Send(id, 0, from.Section(1, size)) })
		x.Sent(id, uverbs.OpSend)
		c := y.Received(id)
		require.Equal(e, y.Room(size), c.Len())
		rig.Same(e, from.Bytes()[1:1+size], c.Payload(to.Bytes()[1:]))
		rig.Untouched(e, to.Bytes()[:1])
		rig.Untouched(e, to.Bytes()[1+y.Room(size):])
		_, hasImm := c.Imm()
		_, hasKey := c.Invalidated()
		require.False(e, hasImm || hasKey)
	}
	y.Ping()
}

func requireImm(e *env, want uint32, c *uverbs.Completion) {
	e.Helper()
	got, ok := c.Imm()
	require.True(e, ok, "%v has no immediate data", c)
	require.Equal(e, want, got)
}

// sendTagged is SendImm where the device has that, and else Send. A receiver takes the tag from tagOf.
func sendTagged(e *env, b uverbs.Batch, id uint64, tag uint32, bufs ...uverbs.Local) {
	if e.has(uverbs.FeatureImmediate) {
		b.SendImm(id, tag, 0, bufs...)
	} else {
		b.Send(id, 0, bufs...)
	}
}

func sendTaggedInline(e *env, b uverbs.Batch, id uint64, tag uint32, data ...[]byte) {
	if e.has(uverbs.FeatureImmediate) {
		b.SendImmInline(id, tag, 0, data...)
	} else {
		b.SendInline(id, 0, data...)
	}
}

// tagOf returns a message's tag. Without immediate data it is the receive's id, which on RC a test can make the same.
func tagOf(c *uverbs.Completion) uint32 {
	if imm, ok := c.Imm(); ok {
		return imm
	}
	return uint32(c.ID())
}

func sendImmediate(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	from := x.Filled(1, 100, 0)
	for _, imm := range []uint32{0x01020304, 0, math.MaxUint32} {
		inbox := y.Inbox(1, from.Len())
		x.Post(func(b uverbs.Batch) { b.SendImm(2, imm, 0, from.Local()) })
		x.Sent(2, uverbs.OpSendImm)
		c := y.Received(1)
		requireImm(e, imm, c)
		rig.Same(e, from.Bytes(), c.Payload(inbox.Bytes()))
	}
}

// The bytes are overwritten between the request and the commit.
func sendInline(e *env) {
	most := e.a.Dev.Attributes().MaxInline
	x, y := e.pair(uverbs.QPConfig{MaxInline: most})
	inbox := y.Alloc(y.Room(most), 0)
	for _, size := range []int{1, 12, 13, most / 2, most - 1, most} {
		for _, form := range []struct {
			op   uverbs.Op
			post func(uverbs.Batch, []byte)
		}{
			{uverbs.OpSend, func(b uverbs.Batch, p []byte) { b.SendInline(1, 0, p) }},
			{uverbs.OpSend, func(b uverbs.Batch,
				p []byte) {
				b.SendInline(1, 0, p[:size/3], nil, p[size/3:size/2], p[size/2:])
			}},
			{uverbs.OpSendImm, func(b uverbs.Batch, p []byte) { b.SendImmInline(1, 7, 0, p[:1], p[1:]) }},
		} {
			if form.op == uverbs.OpSendImm && !e.has(uverbs.FeatureImmediate) {
				continue
			}
			inbox.Clear()
			y.Recv(2, inbox.Local())
			x.Post(func(b uverbs.Batch) {
				data := rig.Pattern(uint64(size), size)
				form.post(b, data)
				clear(data)
			})
			x.Sent(1, form.op)
			c := y.Received(2)
			rig.Same(e, rig.Pattern(uint64(size), size), c.Payload(inbox.Bytes()))
			if form.op == uverbs.OpSendImm {
				requireImm(e, 7, c)
			}
		}
	}
}

// scattered returns n sections of size bytes, from the end of mr backwards and
// with a gap after each.
func scattered(mr *uverbs.MR, n, size int) []uverbs.Local {
	sections := make([]uverbs.Local, n)
	for i := range sections {
		sections[i] = mr.Section((n-1-i)*(size+1), size)
	}
	return sections
}

func joined(sections []uverbs.Local) (all []byte) {
	for _, s := range sections {
		all = append(all, s.Bytes()...)
	}
	return all
}

func sendScatterGather(e *env) {
	const sendPiece, recvPiece = 29, 83
	n := min(e.a.Dev.Attributes().MaxSGE, 16)
	x, y := e.pair(uverbs.QPConfig{MaxSendSGE: n, MaxRecvSGE: n})
	from, to := scattered(x.Filled(1, n*(sendPiece+1), 0), n, sendPiece), scattered(y.Alloc(n*(recvPiece+1), 0), n,
		recvPiece)
	y.Recv(1, to...)
	// An empty section takes none of the QP's buffers.
	x.Post(func(b uverbs.Batch) { b.Send(2, 0, slices.Insert(slices.Clone(from), 1, from[0].Section(3, 0))...) })
	x.Sent(2, uverbs.OpSend)
	c := y.Received(1)
	rig.Same(e, joined(from), c.Payload(joined(to)))
	rig.Untouched(e, joined(to)[c.Len():])
}

func sendEmpty(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	from, to := x.Filled(1, 8, 0), y.Alloc(64, 0)
	for _, post := range []func(uverbs.Batch){
		func(b uverbs.Batch) { b.Send(1, 0) },
		func(b uverbs.Batch) { b.Send(1, 0, uverbs.Local{}) },
		func(b uverbs.Batch) { b.Send(1, 0, from.Section(8, 0)) },
		func(b uverbs.Batch) { b.SendInline(1, 0) },
		func(b uverbs.Batch) { b.SendInline(1, 0, nil) },
		func(b uverbs.Batch) { sendTagged(e, b, 1, 9) },
	} {
		if e.kind == uverbs.UD {
			y.Recv(2, to.Section(0, uverbs.UDHeaderSize))
		} else {
			y.Recv(2)
		}
		x.Do(post)
		c := y.Received(2)
		require.Equal(e, y.Room(0), c.Len())
		require.Empty(e, c.Payload(to.Bytes()))
	}
	x.Ping()
}

// A reliable send waits for its receive.
func sendLateReceive(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	x.Post(func(b uverbs.Batch) { b.SendInline(1, 0, []byte("early")) })
	y.Ping() // a round trip later, the send has found no receive
	rig.Quiet(e, x.SendCQ)
	inbox := y.Inbox(2, 8)
	x.Sent(1, uverbs.OpSend)
	require.Equal(e, "early", string(y.Received(2).Payload(inbox.Bytes())))
}

// All 64 bits of an id are the caller's, and ids need not differ.
func sendIDs(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	for _, id := range []uint64{0, 0, 1 << 32, 1 << 62, 1 << 63, math.MaxUint64} {
		y.Recv(id)
		x.Post(func(b uverbs.Batch) { b.Send(id, 0) })
		x.Sent(id, uverbs.OpSend)
		y.Received(id)
	}
}

func sendToItself(e *env) {
	x := e.a.End(uverbs.QPConfig{Type: e.kind})
	x.ConnectTo(x, uverbs.ConnectOptions{})
	x.Ping()
}

// Both queues of two QPs report to one CQ, and each completion says whose it is.
func sendOneCQ(e *env) {
	cq := e.a.CQ(uverbs.CQConfig{})
	x, y := rig.Pair(e.a, e.a, uverbs.QPConfig{Type: e.kind, SendCQ: cq, RecvCQ: cq})
	type ending struct {
		id uint64
		qp uint32
		op uverbs.Op
	}
	var want, got []ending
	x.Recv(1)
	y.Recv(1)
	for _, end := range []*rig.End{x, y} {
		end.Post(func(b uverbs.Batch) { b.Send(2, 0) })
		want = append(want, ending{1, end.QP.Number(), uverbs.OpRecv}, ending{2, end.QP.Number(), uverbs.OpSend})
	}
	for _, c := range rig.Succeeded(e, cq, len(want)) {
		got = append(got, ending{c.ID(), c.QP(), c.Op()})
	}
	require.ElementsMatch(e, want, got)
}

// A message that comes inside its completion is in its buffers once that is polled.
func sendInCompletion(e *env) {
	x, y := e.pair(uverbs.QPConfig{ScatterToCQE: true, MaxRecvSGE: 2})
	from, to := x.Filled(1, 70, 0), y.Alloc(100, 0)
	for size := 1; size <= from.Len(); size++ {
		to.Clear()
		y.Recv(1, to.Section(0, 5), to.Section(10, 90))
		x.Do(func(b uverbs.Batch) { b.Send(1, 0, from.Section(0, size)) })
		require.Equal(e, size, y.Received(1).Len())
		got := slices.Concat(to.Bytes()[:5], to.Bytes()[10:])
		rig.Same(e, from.Bytes()[:size], got[:size])
		rig.Untouched(e, got[size:])
		rig.Untouched(e, to.Bytes()[5:10])
	}
}

func sendOwnDoorbells(e *env) {
	for range 6 {
		x, _ := e.pair(uverbs.QPConfig{OwnDoorbell: true})
		x.Ping()
	}
}

func sendUnsolicited(e *env) {
	x, y := e.pair(uverbs.QPConfig{UnsolicitedWrites: true})
	from, to := x.Filled(1, 100, 0), y.Alloc(100, uverbs.AccessRemoteWrite)
	x.Do(func(b uverbs.Batch) { b.WriteImm(1, to.Remote(), 7, 0, from.Local()) })
	c := y.Notified(0)
	require.True(e, c.Unsolicited())
	requireImm(e, 7, c)
	rig.Same(e, from.Bytes(), to.Bytes())
	x.Ping()
}
