package peering

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/goverbs/goverbs/uverbs"
)

const reapBatch = 64

// A Reaper collects the completions of a CQ, for one goroutine.
type Reaper struct {
	cq       *uverbs.CQ
	events   bool
	buf      [reapBatch]uverbs.Completion
	progress atomic.Bool
}

// NewReaper returns a reaper that polls, or with events sleeps.
func NewReaper(cq *uverbs.CQ, events bool) *Reaper { return &Reaper{cq: cq, events: events} }

// Next returns at least one completion, all of them successful. They last until the next call.
func (r *Reaper) Next(ctx context.Context) ([]uverbs.Completion, error) {
	var n int
	var err error
	for n == 0 && err == nil && ctx.Err() == nil {
		if r.events {
			n, err = r.cq.Wait(ctx, r.buf[:])
		} else {
			n, err = r.cq.Poll(r.buf[:])
		}
	}
	if n == 0 && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	for i := 0; i < n && err == nil; i++ {
		err = r.buf[i].Err()
	}
	if !r.progress.Load() {
		r.progress.Store(true)
	}
	return r.buf[:n], err
}

// Watch returns a context that ends when timeout, and at most a tenth more, has
// passed without a completion. It keeps clocks off the data path.
func (r *Reaper) Watch(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	const looks = 10
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for tick, idle := time.Tick(max(timeout/looks, 1)), 0; ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
				if idle++; r.progress.Swap(false) {
					idle = 0
				} else if idle == looks {
					cancel(fmt.Errorf("nothing completed for %v: the peer has gone or runs with other settings, or "+
						"packets are lost", timeout))
				}
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
