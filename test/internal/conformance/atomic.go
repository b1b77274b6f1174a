package conformance

import (
	"encoding/binary"
	"math"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

const wordSize = 8

func atomicTests() []test {
	return []test{
		on(uverbs.FeatureAtomics, "FetchAdd", atomicFetchAdd),
		on(uverbs.FeatureAtomics, "CompareSwap", atomicCompareSwap),
		on(uverbs.FeatureAtomics, "Contended", atomicContended),
		on(uverbs.FeatureAtomics, "Refused", atomicRefused),
		on(uverbs.FeatureAtomics, "Denied", atomicDenied),
		on(uverbs.FeatureAtomicWrite, "AtomicWrite", atomicWrite),
		on(uverbs.FeatureFlush, "Flush", flushPlacements),
	}
}

// words reads memory as numbers in the host's byte order.
func words(mr *uverbs.MR) []uint64 {
	values := make([]uint64, mr.Len()/wordSize)
	for i := range values {
		values[i] = binary.NativeEndian.Uint64(mr.Bytes()[i*wordSize:])
	}
	return values
}

func word(mr *uverbs.MR, index int) uverbs.Local { return mr.Section(index*wordSize, wordSize) }

const lopsided uint64 = 0x01020304_fffffff0 // tells byte orders apart, and carries when added to

func atomicFetchAdd(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	target, results := y.Alloc(3*wordSize, uverbs.AccessRemoteAtomic), x.Alloc(3*wordSize, 0)
	x.Post(func(b uverbs.Batch) {
		for i, add := range []uint64{lopsided, 0x20, math.MaxUint64} {
			b.FetchAdd(uint64(i), word(target, 1).Remote(), add, 0, word(results, i))
		}
	})
	for id := range uint64(3) {
		require.Equal(e, wordSize, x.Sent(id, uverbs.OpFetchAdd).Len())
	}
	require.Equal(e, []uint64{0, lopsided, lopsided + 0x20}, words(results))
	require.Equal(e, []uint64{0, lopsided + 0x1f, 0}, words(target))
}

func atomicCompareSwap(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	target, result := y.Alloc(wordSize, uverbs.AccessRemoteAtomic), x.Filled(1, wordSize, uverbs.AccessLocalWrite)
	for _, c := range []struct{ expect, swap, was, is uint64 }{
		{0, lopsided, 0, lopsided},
		{lopsided ^ 1<<63, 5, lopsided, lopsided},
		{lopsided, 7, lopsided, 7},
	} {
		x.Post(func(b uverbs.Batch) { b.CompareSwap(1, target.Remote(), c.expect, c.swap, 0, result.Local()) })
		x.Sent(1, uverbs.OpCompareSwap)
		require.Equal(e, []uint64{c.was, c.is}, append(words(result), words(target)...))
	}
}

// Several QPs draw tickets from one counter, and none is drawn twice.
func atomicContended(e *env) {
	const qps, each = 3, 32
	counter, tickets := e.b.Alloc(wordSize, uverbs.AccessRemoteAtomic), e.a.Alloc(qps*each*wordSize, 0)
	var ends [qps]*rig.End
	for i := range ends {
		ends[i], _ = e.pair(uverbs.QPConfig{})
	}
	for i, x := range ends {
		x.Post(func(b uverbs.Batch) {
			for j := range each {
				b.FetchAdd(0, counter.Remote(), 1, 0, word(tickets, i*each+j))
			}
		})
	}
	for _, x := range ends {
		rig.Succeeded(e, x.SendCQ, each)
	}
	require.ElementsMatch(e, rig.Count(0, qps*each), words(tickets))
}

func atomicRefused(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	target, result := y.Alloc(2*wordSize, uverbs.AccessRemoteAtomic), x.Alloc(2*wordSize, 0)
	for _, c := range []struct {
		at     uverbs.Remote
		result uverbs.Local
		word   string
	}{
		{target.Remote().Section(1, wordSize), word(result, 0), "aligned"},
		{target.Remote().Section(0, 4), word(result, 0), "remote section"},
		{target.Remote(), result.Local(), "result"},
		{target.Remote(), uverbs.Local{}, "result"},
		{target.Remote(), x.Filled(1, wordSize, 0).Local(), "LocalWrite"},
	} {
		rig.Refused(e, x.Try(func(b uverbs.Batch) { b.FetchAdd(1, c.at, 1, 0, c.result) }), uverbs.ErrInvalid, c.word)
		rig.Refused(e, x.Try(func(b uverbs.Batch) { b.CompareSwap(1, c.at, 0, 1, 0, c.result) }), uverbs.ErrInvalid,
			c.word)
	}
	x.Ping()
	rig.Untouched(e, target.Bytes())
}

// An atomic needs the right of both the MR and the QP, and the MR's key.
func atomicDenied(e *env) {
	open, result := e.b.Alloc(wordSize, uverbs.AccessRemoteAtomic), e.a.Alloc(wordSize, 0)
	guarded := rig.Must(e.b.PD.Register(open.Bytes(), remoteAccess))(e)
	for at, cfg := range map[uverbs.Remote]uverbs.QPConfig{
		guarded.Remote(): {},
		open.Remote():    {Access: uverbs.Set(remoteAccess)},
		uverbs.NewRemote(open.Remote().Addr(), wordSize, unusable.Key()): {},
	} {
		x, _ := e.pair(cfg)
		x.Post(func(b uverbs.Batch) { b.FetchAdd(1, at, 1, 0, result.Local()) })
		x.Failed(1, uverbs.OpFetchAdd, uverbs.StatusRemoteAccess, uverbs.StatusRemoteInvalidRequest)
		rig.Untouched(e, open.Bytes())
	}
}

func atomicWrite(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	target := y.Alloc(3*wordSize, uverbs.AccessRemoteWrite)
	rig.Refused(e, x.Try(func(b uverbs.Batch) { b.AtomicWrite(1, target.Remote().Section(4, wordSize), 1, 0) }),
		uverbs.ErrInvalid, "aligned")
	x.Post(func(b uverbs.Batch) { b.AtomicWrite(2, word(target, 1).Remote(), lopsided, 0) })
	x.Sent(2, uverbs.OpAtomicWrite)
	require.Equal(e, []uint64{0, lopsided, 0}, words(target))
}

// A flush completes behind the write before it, and needs its own right.
func flushPlacements(e *env) {
	const size = 5000
	from := e.a.Filled(1, size, 0)
	for _, c := range []struct {
		access uverbs.Access
		opts   uverbs.FlushOptions
		status uverbs.Status
	}{
		{uverbs.AccessFlushVisible, uverbs.FlushOptions{}, uverbs.StatusSuccess},
		{uverbs.AccessFlushVisible, uverbs.FlushOptions{WholeMR: true}, uverbs.StatusSuccess},
		{uverbs.AccessFlushVisible, uverbs.FlushOptions{Persistent: true}, uverbs.StatusRemoteAccess},
		{0, uverbs.FlushOptions{}, uverbs.StatusRemoteAccess},
	} {
		x, y := e.pair(uverbs.QPConfig{})
		to := y.Alloc(size, uverbs.AccessRemoteWrite|c.access)
		x.Post(func(b uverbs.Batch) {
			b.Write(1, to.Remote(), uverbs.Unsignaled, from.Local())
			at := to.Remote()
			if c.opts.WholeMR { // however large it is
				at = uverbs.NewRemote(at.Addr(), math.MaxInt/2, at.Key())
			}
			b.Flush(2, at, c.opts, 0)
		})
		x.Failed(2, uverbs.OpFlush, c.status)
		rig.Same(e, from.Bytes(), to.Bytes())
	}
}
