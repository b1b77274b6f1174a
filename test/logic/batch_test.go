package logic

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func TestOneBadRequestSpoilsItsBatch(t *testing.T) {
	inWorld(t, func(w *world) {
		x, y := w.pair(uverbs.QPConfig{SendDepth: 4})
		from, to := x.Filled(1, 64, 0), y.Alloc(64, uverbs.AccessRemoteWrite)
		good := func(b uverbs.Batch) { b.Write(1, to.Remote(), 0, from.Local()) }
		for kind, bad := range map[error]func(uverbs.Batch){
			uverbs.ErrOutOfRange: func(b uverbs.Batch) { b.Write(2, to.Remote(), 0, from.Section(1, 64)) },
			uverbs.ErrInvalid:    func(b uverbs.Batch) { b.Read(2, to.Remote(), 0, from.Local()) },
			uverbs.ErrQueueFull:  func(b uverbs.Batch) { good(b); good(b); good(b); good(b) },
		} {
			require.ErrorIs(w, x.Try(func(b uverbs.Batch) { good(b); bad(b); good(b) }), kind)
		}
		aborted := x.Begin()
		good(aborted)
		aborted.Abort()
		require.ErrorIs(w, aborted.Commit(), uverbs.ErrState)

		time.Sleep(time.Second)
		rig.Untouched(w, to.Bytes())
		x.Do(good)
		rig.Same(w, from.Bytes(), to.Bytes())
	})
}

func TestCloseEndsAnOpenBatch(t *testing.T) {
	inWorld(t, func(w *world) {
		x, y := w.pair(uverbs.QPConfig{})
		to := y.Alloc(8, uverbs.AccessRemoteWrite)
		b := x.Begin()
		b.WriteInline(1, to.Remote(), 0, []byte("too late"))
		require.NoError(w, x.QP.Close())
		require.ErrorIs(w, b.Commit(), uverbs.ErrClosed)
		time.Sleep(time.Second)
		rig.Untouched(w, to.Bytes())
	})
}

func TestDefaultCQGrowsWithItsQueues(t *testing.T) {
	const pairs, depth = 20, 64
	inWorld(t, func(w *world) {
		a, b := w.open(w.client), w.open(w.server)
		cq, fixed := a.CQ(uverbs.CQConfig{}), a.CQ(uverbs.CQConfig{Depth: 8})
		to := b.Alloc(8, uverbs.AccessRemoteWrite)
		for range pairs {
			x := a.End(uverbs.QPConfig{SendCQ: cq, RecvCQ: fixed})
			rig.Connect(x, b.End(uverbs.QPConfig{}), uverbs.ConnectOptions{})
			for range depth {
				x.Post(func(b uverbs.Batch) { b.Write(0, to.Remote(), 0) })
			}
		}
		time.Sleep(time.Second)
		rig.Succeeded(w, cq, pairs*depth)
		assert.Equal(w, 8, fixed.Depth())

		grown, srq := cq.Depth(), rig.Must(a.PD.CreateSRQ(uverbs.SRQConfig{Depth: 5000}))(w)
		for range 50 {
			require.NoError(w, a.End(uverbs.QPConfig{SendCQ: cq, RecvCQ: cq}).QP.Close())
		}
		assert.Equal(w, grown, cq.Depth(), "a closed QP gives its share back")
		for range 5 {
			a.End(uverbs.QPConfig{SendCQ: fixed, RecvCQ: cq, SRQ: srq})
		}
		assert.Equal(w, pairs*depth+5000, cq.Depth(), "an SRQ counts once")
	})
}
