//go:build integration && linux

package rxe

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// With the acknowledgements lost, requests that were flushed have taken effect.
func TestFlushedRequestsMayHaveLanded(t *testing.T) {
	skipBefore514(t, "rxe has no atomics")
	a, b := hosts(t)
	x, y := a.End(uverbs.QPConfig{}), b.End(uverbs.QPConfig{})
	rig.Connect(x, y, uverbs.ConnectOptions{AckTimeout: uverbs.Set[time.Duration](0)}) // only Drain ends the wait
	from, result := a.Filled(1, 8, 0), a.Alloc(8, 0)
	target := b.Alloc(16, uverbs.AccessRemoteWrite|uverbs.AccessRemoteAtomic)
	guest.Netem(t, "loss 100%", guest.B)
	x.Post(func(b uverbs.Batch) {
		b.Write(1, target.Remote(), 0, from.Local())
		b.FetchAdd(2, target.Remote().Section(8, 8), 1, 0, result.Local())
	})
	guest.Await(t, "the addition", func() bool { return binary.NativeEndian.Uint64(target.Bytes()[8:]) == 1 })
	flushed := rig.Must(x.QP.Drain(rig.Context(t)))(t)
	require.Len(t, flushed, 2)
	for _, c := range flushed {
		require.ErrorIs(t, c.Err(), uverbs.ErrFlushed)
	}
	rig.Same(t, from.Bytes(), target.Bytes()[:8])
}

// A write that is held up on the link does not land once the target has ended its side.
func TestTheTargetStopsALateWrite(t *testing.T) {
	a, b := hosts(t)
	drain := func(qp *uverbs.QP) error { return rig.Err(qp.Drain(rig.Context(t))) }
	stops := []func(*uverbs.QP) error{(*uverbs.QP).Close, (*uverbs.QP).Reset, drain}
	const size = 4
	target, control := b.Alloc(size, uverbs.AccessRemoteWrite), b.Alloc(size, uverbs.AccessRemoteWrite)
	var ends []*rig.End
	for range len(stops) + 1 {
		x, _ := rig.Pair(a, b, uverbs.QPConfig{})
		ends = append(ends, x)
	}
	write := func(x *rig.End, to *uverbs.MR) {
		x.Post(func(b uverbs.Batch) { b.WriteInline(1, to.Remote(), 0, []byte("late")) })
	}
	guest.Netem(t, "delay 1s", guest.A)
	for i, stop := range stops {
		write(ends[i], target)
		require.NoError(t, stop(ends[i].Peer.QP))
	}
	target.Clear() // the buffer is reused

	// The link keeps the order, so the others have arrived when this one has.
	write(ends[len(stops)], control)
	guest.Await(t, "the write that nobody stopped", func() bool { return string(control.Bytes()) == "late" })
	rig.Untouched(t, target.Bytes())
}
