//go:build integration

package rxe

import (
	"context"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

const (
	regionSize = 4096
	imm        = 0x01020304 // libibverbs carries it as htonl gives it
	message    = "across the libraries"

	// Where things are in both regions.
	messageAt, counterAt, resultAt, windowAt = 0, 64, 128, 1024
)

// A link connects uverbs on one device with libibverbs on the other.
type link struct {
	*testing.T
	ours   *goSide
	theirs *cSide
}

func newLink(t *testing.T) link {
	l := link{t, newGoSide(t, guest.A, regionSize, uverbs.CQConfig{}), newCSide(t, guest.B, regionSize)}
	l.ours.connect(t, l.theirs.endpoint())
	l.theirs.connect(l.ours.endpoint(t))
	return l
}

func (l link) ourNext() *uverbs.Completion {
	l.Helper()
	ctx, cancel := context.WithTimeout(l.Context(), guest.Patience)
	defer cancel()
	cs := make([]uverbs.Completion, 1)
	_, err := l.ours.cq.Wait(ctx, cs)
	require.NoError(l, err)
	return &cs[0]
}

func (l link) theirNext() verbs.Completion {
	l.Helper()
	var cs []verbs.Completion
	guest.Await(l, "a completion of libibverbs", func() bool {
		var err error
		cs, err = l.theirs.cq.Poll(1)
		require.NoError(l, err)
		return len(cs) > 0
	})
	return cs[0]
}

// weDo posts one request and returns how it ended.
func (l link) weDo(add func(uverbs.Batch)) uverbs.Status {
	l.Helper()
	b := l.ours.qp.Begin()
	add(b)
	require.NoError(l, b.Commit())
	return l.ourNext().Status()
}

// theyDo does the same on libibverbs, which numbers the statuses alike.
func (l link) theyDo(r verbs.Request) uverbs.Status {
	l.Helper()
	r.Flags |= verbs.Signaled
	require.NoError(l, l.theirs.qp.Post(r))
	return uverbs.Status(l.theirNext().Status)
}

func (l link) succeeds(s uverbs.Status) {
	l.Helper()
	require.Equal(l, uverbs.StatusSuccess, s)
}

func (l link) theirMemory(offset, size int, key uint32) uverbs.Remote {
	return uverbs.NewRemote(l.theirs.mr.SGE(offset, size).Addr, size, uverbs.RemoteKey(key))
}

func (l link) theirRequest(op verbs.Opcode, local verbs.SGE, remote uverbs.Remote) verbs.Request {
	return verbs.Request{Opcode: op, SGEs: []verbs.SGE{local}, RemoteAddr: remote.Addr(), RKey: uint32(remote.Key())}
}

func (l link) ourMessage() uverbs.Local {
	return l.ours.mr.Section(messageAt, copy(l.ours.mr.Bytes()[messageAt:], message))
}

func (l link) theirMessage() verbs.SGE {
	return l.theirs.mr.SGE(messageAt, copy(l.theirs.mr.Bytes[messageAt:], message))
}

func text(region []byte, offset int) string { return string(region[offset:][:len(message)]) }

func TestImmediatesReachLibibverbs(t *testing.T) {
	l := newLink(t)
	into, data := l.theirMemory(windowAt, len(message), l.theirs.mr.RKey), l.ourMessage()
	for name, c := range map[string]struct {
		add func(uverbs.Batch)
		op  verbs.Completed
	}{
		"SendImm":       {func(b uverbs.Batch) { b.SendImm(1, imm, 0, data) }, verbs.CompletedRecv},
		"SendImmInline": {func(b uverbs.Batch) { b.SendImmInline(1, imm, 0, data.Bytes()) }, verbs.CompletedRecv},
		"WriteImm":      {func(b uverbs.Batch) { b.WriteImm(1, into, imm, 0, data) }, verbs.CompletedRecvWriteImm},
		"WriteImmInline": {func(b uverbs.Batch) { b.WriteImmInline(1, into, imm, 0, data.Bytes()) },
			verbs.CompletedRecvWriteImm},
	} {
		clear(l.theirs.mr.Bytes)
		require.NoError(t, l.theirs.qp.PostRecv(2, l.theirs.mr.SGE(windowAt, len(message))))
		l.succeeds(l.weDo(c.add))
		got := l.theirNext()
		assert.True(t, got.HasImm, name)
		assert.Equal(t, uint32(imm), got.Imm, name)
		assert.Equal(t, c.op, got.Op, name)
		assert.Equal(t, message, text(l.theirs.mr.Bytes, windowAt), name)
	}
}

func TestImmediatesComeFromLibibverbs(t *testing.T) {
	l := newLink(t)
	into := l.ours.mr.Section(windowAt, len(message))
	for opcode, op := range map[verbs.Opcode]uverbs.Op{verbs.SendImm: uverbs.OpRecv,
		verbs.WriteImm: uverbs.OpRecvWriteImm} {
		l.ours.mr.Clear()
		require.NoError(t, l.ours.qp.PostRecv(2, into))
		r := l.theirRequest(opcode, l.theirMessage(), into.Remote())
		r.Imm = imm
		l.succeeds(l.theyDo(r))
		got := l.ourNext()
		data, ok := got.Imm()
		assert.True(t, ok, op)
		assert.Equal(t, uint32(imm), data, op)
		assert.Equal(t, op, got.Op())
		assert.Equal(t, message, string(into.Bytes()), op)
	}
}

// checkAtomics works on a counter at one library with requests of the other.
func checkAtomics(t *testing.T, counter, result []byte, add func(uint64), swap func(expect, swap uint64)) {
	const start, step, next uint64 = 0x01020304050607ff, 0x0100000000000001, 0x1112131415161718 // the sum carries
	host := binary.NativeEndian
	expect := func(former, now uint64) {
		t.Helper()
		assert.Equal(t, []uint64{former, now}, []uint64{host.Uint64(result), host.Uint64(counter)})
	}
	host.PutUint64(counter, start)
	add(step)
	expect(start, start+step)
	swap(start, next)
	expect(start+step, start+step)
	swap(start+step, next)
	expect(start+step, next)
}

func TestAtomicsOnMemoryOfLibibverbs(t *testing.T) {
	l := newLink(t)
	at, result := l.theirMemory(counterAt, 8, l.theirs.mr.RKey), l.ours.mr.Section(resultAt, 8)
	checkAtomics(t, l.theirs.mr.Bytes[counterAt:], result.Bytes(),
		func(n uint64) { l.succeeds(l.weDo(func(b uverbs.Batch) { b.FetchAdd(1, at, n, 0, result) })) },
		func(expect, swap uint64) {
			l.succeeds(l.weDo(func(b uverbs.Batch) { b.CompareSwap(1, at, expect, swap, 0, result) }))
		})
}

func TestAtomicsFromLibibverbs(t *testing.T) {
	l := newLink(t)
	at := l.ours.mr.Section(counterAt, 8)
	do := func(op verbs.Opcode, operand, swap uint64) {
		r := l.theirRequest(op, l.theirs.mr.SGE(resultAt, 8), at.Remote())
		r.CompareAdd, r.Swap = operand, swap
		l.succeeds(l.theyDo(r))
	}
	checkAtomics(t, at.Bytes(), l.theirs.mr.Bytes[resultAt:],
		func(n uint64) { do(verbs.FetchAdd, n, 0) },
		func(expect, swap uint64) { do(verbs.CompareSwap, expect, swap) })
}

// ourWindow binds one, and has libibverbs write through it.
func (l link) ourWindow(kind uverbs.MWType) (mw *uverbs.MW, write verbs.Request) {
	mw, err := l.ours.pd.AllocMW(kind)
	require.NoError(l, err)
	var window uverbs.Remote
	section := l.ours.mr.Section(windowAt, len(message))
	l.succeeds(l.weDo(func(b uverbs.Batch) { window = b.Bind(1, mw, section, uverbs.AccessRemoteWrite, 0) }))
	write = l.theirRequest(verbs.Write, l.theirMessage(), window)
	l.succeeds(l.theyDo(write))
	assert.Equal(l, message, string(section.Bytes()))
	return mw, write
}

func TestOurType1WindowOpensAndCloses(t *testing.T) {
	l := newLink(t)
	mw, write := l.ourWindow(uverbs.MWType1)
	l.succeeds(l.weDo(func(b uverbs.Batch) { b.Bind(1, mw, uverbs.Local{}, 0, 0) }))
	assert.Equal(t, uverbs.StatusRemoteAccess, l.theyDo(write))
}

func TestLibibverbsInvalidatesOurType2Window(t *testing.T) {
	l := newLink(t)
	_, write := l.ourWindow(uverbs.MWType2)
	require.NoError(t, l.ours.qp.PostRecv(2))
	l.succeeds(l.theyDo(verbs.Request{Opcode: verbs.SendInvalidate, Imm: write.RKey}))
	key, ok := l.ourNext().Invalidated()
	assert.True(t, ok)
	assert.Equal(t, uverbs.RemoteKey(write.RKey), key)
	assert.Equal(t, uverbs.StatusRemoteAccess, l.theyDo(write))
}

// writeThrough writes through a window of libibverbs.
func (l link) writeThrough(key uint32) uverbs.Status {
	return l.weDo(func(b uverbs.Batch) { b.Write(1, l.theirMemory(windowAt, len(message), key), 0, l.ourMessage()) })
}

func (l link) theirBinding(kind uverbs.MWType) verbs.Binding {
	return verbs.Binding{MW: l.theirs.dev.AllocMW(int(kind)), MR: l.theirs.mr, Offset: windowAt, Len: len(message),
		Access: verbs.RemoteWrite}
}

func TestTheirType1WindowOpensAndCloses(t *testing.T) {
	l := newLink(t)
	binding := l.theirBinding(uverbs.MWType1)
	bind := func() uint32 {
		require.NoError(t, l.theirs.qp.BindType1(1, verbs.Signaled, binding))
		l.succeeds(uverbs.Status(l.theirNext().Status))
		return binding.MW.RKey()
	}
	key := bind()
	l.succeeds(l.writeThrough(key))
	assert.Equal(t, message, text(l.theirs.mr.Bytes, windowAt))
	bind()
	assert.Equal(t, uverbs.StatusRemoteAccess, l.writeThrough(key))
}

func TestWeInvalidateTheirType2Window(t *testing.T) {
	l := newLink(t)
	binding := l.theirBinding(uverbs.MWType2)
	key := binding.MW.RKey() ^ 1
	l.succeeds(l.theyDo(verbs.Request{Opcode: verbs.Bind, RKey: key, Binding: binding}))
	l.succeeds(l.writeThrough(key))
	assert.Equal(t, message, text(l.theirs.mr.Bytes, windowAt))

	require.NoError(t, l.theirs.qp.PostRecv(2))
	l.succeeds(l.weDo(func(b uverbs.Batch) { b.SendInvalidate(1, uverbs.RemoteKey(key), 0) }))
	// librxe passes the kernel's flag on under the wrong name, so only the key is checked.
	assert.Equal(t, key, l.theirNext().Imm)
	assert.Equal(t, uverbs.StatusRemoteAccess, l.writeThrough(key))
}
