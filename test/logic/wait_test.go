package logic

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func TestWaitEnds(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*world, *rig.End)
		want error
	}{
		"with its context": {func(*world, *rig.End) { time.Sleep(time.Hour) }, context.DeadlineExceeded},
		"with its device":  {func(w *world, x *rig.End) { require.NoError(w, x.Dev.Close()) }, uverbs.ErrClosed},
		"on device loss":   {func(w *world, _ *rig.End) { w.LoseDevice(addrA) }, uverbs.ErrDeviceLost},
		"on a restart":     {func(w *world, _ *rig.End) { w.Restart(w.client) }, uverbs.ErrDeviceLost},
	} {
		for _, cfg := range []uverbs.CQConfig{{}, {PollOnly: true}} {
			t.Run(name, func(t *testing.T) {
				inWorld(t, func(w *world) {
					a := w.open(w.client)
					x := a.End(uverbs.QPConfig{SendCQ: a.CQ(cfg)})
					ctx, cancel := context.WithTimeout(w.Context(), time.Second)
					defer cancel()
					var waits []<-chan error
					for range 3 {
						waits = append(waits, rig.Go(func() error { return rig.Err(x.SendCQ.Next(ctx)) }))
					}
					synctest.Wait()
					c.end(w, x)
					for _, wait := range waits {
						require.ErrorIs(w, <-wait, c.want)
					}
				})
			})
		}
	}
}

func TestEachCompletionWakesOneWaiter(t *testing.T) {
	const waiters = 20
	inWorld(t, func(w *world) {
		x, y := w.pair(uverbs.QPConfig{})
		ids := make(chan uint64)
		for id := range uint64(waiters) {
			y.Recv(id)
			go func() {
				c, err := y.RecvCQ.Next(w.Context())
				assert.NoError(w, err)
				ids <- c.ID()
			}()
		}
		for id := range uint64(waiters) {
			synctest.Wait()
			x.Do(func(b uverbs.Batch) { b.Send(0, 0) })
			require.Equal(w, id, <-ids)
		}
	})
}

func TestDrainReturnsEveryRequestAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		x, _ := w.pair(uverbs.QPConfig{})
		for id := range uint64(5) {
			x.Post(func(b uverbs.Batch) { b.Send(id, uverbs.Unsignaled) }) // The peer has no receive.
		}
		start := time.Now()
		drained := rig.Must(x.QP.Drain(w.Context()))(w)
		assert.Equal(w, rig.Count(0, 5), rig.IDs(drained))
		require.ErrorIs(w, drained[0].Err(), uverbs.ErrFlushed)
		assert.Less(w, time.Since(start), 10*time.Millisecond)
	})
}
