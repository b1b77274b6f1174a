package conformance

import (
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func rdmaTests() []test {
	const read, write = uverbs.FeatureRead, uverbs.FeatureWrite
	return slices.Concat(
		over(writers,
			on(write, "Write", writeSizes),
			on(write|uverbs.FeatureImmediate, "WriteImm", writeImmediate),
			on(write, "WriteEmpty", writeEmpty),
		),
		over(connected, on(write, "WriteInline", writeInline), on(write, "WriteGather", writeGather)),
		over(readers, on(read, "Read", readSizes), on(read, "ReadScatter", readScatter)),
		[]test{
			on(uverbs.FeatureRC, "ReadEmpty", readEmpty),
			on(uverbs.FeatureRC, "MoreReadsThanInFlight", readMany),
			on(uverbs.FeatureRC, "Order", rdmaOrder),
			on(uverbs.FeatureRC|uverbs.FeatureFence, "Fence", rdmaFence),
		},
	)
}

const largestRDMA = 256 << 10

// settle returns once the writes that x has completed are in the peer's memory.
// On UC and iWARP a completion says only that they have left.
func settle(e *env, x *rig.End) {
	e.Helper()
	if e.kind == uverbs.UC || !e.does(acknowledged) {
		x.Ping()
	}
}

func writeSizes(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	from, to := x.Filled(1, largestRDMA+1, 0), y.Alloc(largestRDMA+4, uverbs.AccessRemoteWrite)
	for _, size := range sizesUpTo(largestRDMA, port(e, x).MTU) {
		x.Post(func(b uverbs.Batch) { b.Write(1, to.Remote().Section(3, size), 0, from.Section(1, size)) })
		x.Sent(1, uverbs.OpWrite)
		settle(e, x)
		rig.Same(e, slices.Concat(make([]byte, 3), from.Bytes()[1:1+size], []byte{0}), to.Bytes()[:size+4])
		clear(to.Bytes()[:size+4])
	}
	rig.Quiet(e, y.RecvCQ, y.SendCQ)
}

func writeImmediate(e *env) {
	const imm = 0x01020304
	x, y := e.pair(uverbs.QPConfig{})
	from, to, inbox := x.Filled(1, 5000, 0), y.Alloc(5000, uverbs.AccessRemoteWrite), y.Alloc(64, 0)
	for _, bufs := range [][]uverbs.Local{{inbox.Local()}, nil} {
		to.Clear()
		y.Recv(1, bufs...)
		x.Post(func(b uverbs.Batch) { b.WriteImm(2, to.Remote(), imm, 0, from.Local()) })
		c := y.Notified(1)
		rig.Same(e, from.Bytes(), to.Bytes())
		requireImm(e, imm, c)
		require.Equal(e, from.Len(), c.Len())
		require.Nil(e, c.Payload(to.Bytes()))
		rig.Untouched(e, inbox.Bytes())
		x.Sent(2, uverbs.OpWriteImm)
	}
}

// The zero Remote serves a write of nothing.
func writeEmpty(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	x.Do(func(b uverbs.Batch) { b.Write(1, uverbs.Remote{}, 0) })
	if !e.has(uverbs.FeatureImmediate) {
		x.Ping()
		return
	}
	y.Recv(2)
	x.Do(func(b uverbs.Batch) { b.WriteImm(3, uverbs.Remote{}, 77, 0) })
	c := y.Notified(2)
	requireImm(e, 77, c)
	require.Zero(e, c.Len())
}

func writeInline(e *env) {
	most := e.a.Dev.Attributes().MaxInline
	x, y := e.pair(uverbs.QPConfig{MaxInline: most})
	to, data := y.Alloc(3*most, uverbs.AccessRemoteWrite), rig.Pattern(1, most)
	x.Post(func(b uverbs.Batch) {
		scratch := slices.Clone(data)
		b.WriteInline(2, to.Remote(), 0, scratch)
		b.WriteInline(3, to.Remote().Section(most, most), 0, scratch[5:], scratch[:5])
		clear(scratch)
	})
	x.Sent(2, uverbs.OpWrite)
	x.Sent(3, uverbs.OpWrite)
	settle(e, x)
	rig.Same(e, slices.Concat(data, data[5:], data[:5]), to.Bytes()[:2*most])
	if e.has(uverbs.FeatureImmediate) {
		y.Recv(1)
		x.Post(func(b uverbs.Batch) {
			scratch := slices.Clone(data)
			b.WriteImmInline(4, to.Remote().Section(2*most, most), 9, 0, scratch)
			clear(scratch)
		})
		x.Sent(4, uverbs.OpWriteImm)
		requireImm(e, 9, y.Notified(1))
		rig.Same(e, data, to.Bytes()[2*most:])
	}
}

func writeGather(e *env) {
	const piece = 701
	n := min(e.a.Dev.Attributes().MaxSGE, 16)
	x, y := e.pair(uverbs.QPConfig{MaxSendSGE: n})
	from, to := scattered(x.Filled(1, n*(piece+1), 0), n, piece), y.Alloc(n*piece, uverbs.AccessRemoteWrite)
	from[1] = x.Filled(2, piece, 0).Local() // under another key
	x.Do(func(b uverbs.Batch) { b.Write(1, to.Remote(), 0, from...) })
	settle(e, x)
	rig.Same(e, joined(from), to.Bytes())
}

func readSizes(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	from, to := y.Filled(1, largestRDMA+1, uverbs.AccessRemoteRead), x.Sink(largestRDMA+4)
	for _, size := range sizesUpTo(largestRDMA, port(e, x).MTU) {
		x.Post(func(b uverbs.Batch) { b.Read(1, from.Remote().Section(1, largestRDMA), 0, to.Section(3, size)) })
		require.Equal(e, size, x.Sent(1, uverbs.OpRead).Len())
		rig.Same(e, slices.Concat(make([]byte, 3), from.Bytes()[1:1+size], []byte{0}), to.Bytes()[:size+4])
		clear(to.Bytes()[:size+4])
	}
	rig.Quiet(e, y.RecvCQ, y.SendCQ)
}

func readScatter(e *env) {
	const piece = 701
	n := min(e.a.Dev.Attributes().MaxReadSGE, e.a.Dev.Attributes().MaxSGE, 16)
	x, y := e.pair(uverbs.QPConfig{MaxSendSGE: n})
	from, to := y.Filled(1, n*piece, uverbs.AccessRemoteRead), scattered(x.Sink(n*(piece+1)), n, piece)
	x.Do(func(b uverbs.Batch) { b.Read(1, from.Remote(), 0, to...) })
	rig.Same(e, from.Bytes(), joined(to))
}

func readEmpty(e *env) {
	x, _ := e.pair(uverbs.QPConfig{})
	x.Post(func(b uverbs.Batch) { b.Read(1, uverbs.Remote{}, 0) })
	require.Zero(e, x.Sent(1, uverbs.OpRead).Len())
	x.Ping()
}

// Reads beyond what the peer serves at once wait their turn. The reader is the side that accepts, because siw
// serves the other side as many as that asks for.
func readMany(e *env) {
	const reads, size = 24, 100
	y, x := e.pair(uverbs.QPConfig{MaxInboundReads: uverbs.Set(2)})
	require.Equal(e, uverbs.Set(2), rig.Must(x.QP.Query())(e).MaxReads)
	from, to := y.Filled(1, reads*size, uverbs.AccessRemoteRead), x.Sink(reads*size)
	x.Post(func(b uverbs.Batch) {
		for i := range reads {
			b.Read(uint64(i), from.Remote().Section(i*size, size), 0, to.Section(i*size, size))
		}
	})
	require.Equal(e, rig.Count(0, reads), rig.IDs(rig.Succeeded(e, x.SendCQ, reads)))
	rig.Same(e, from.Bytes(), to.Bytes())
}

// A read sees the write before it, and so does the receiver of a later send.
func rdmaOrder(e *env) {
	const size = 20000
	x, y := e.pair(uverbs.QPConfig{})
	from, back := x.Filled(1, size, 0), x.Sink(size)
	there := y.Alloc(size, uverbs.AccessRemoteWrite|uverbs.AccessRemoteRead)
	y.Recv(9)
	x.Post(func(b uverbs.Batch) {
		b.Write(0, there.Remote(), 0, from.Local())
		b.Send(1, 0)
		b.Read(2, there.Remote(), 0, back.Local())
	})
	y.Received(9)
	rig.Same(e, from.Bytes(), there.Bytes())
	require.Equal(e, rig.Count(0, 3), rig.IDs(rig.Succeeded(e, x.SendCQ, 3)))
	rig.Same(e, from.Bytes(), back.Bytes())
}

// A fenced write forwards what the read before it has fetched.
func rdmaFence(e *env) {
	const size = 64 << 10
	x, y := e.pair(uverbs.QPConfig{})
	from, via, to := y.Filled(1, size, uverbs.AccessRemoteRead), x.Sink(size), y.Alloc(size,
		uverbs.AccessRemoteWrite)
	x.Do(func(b uverbs.Batch) {
		b.Read(1, from.Remote(), uverbs.Unsignaled, via.Local())
		b.Write(2, to.Remote(), uverbs.Fence, via.Local())
	})
	settle(e, x)
	rig.Same(e, from.Bytes(), to.Bytes())
}
