package uverbs

import (
	"context"
	"errors"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
)

const (
	// holdLimit is how long a waiter sleeps on its own thread before it
	// parks. It ends after the kernel's next tick, so its timer costs nothing.
	holdLimit = 5 * time.Millisecond

	// holdsPerSample is how many waits follow one look at the run queues.
	holdsPerSample = 16
)

// holders counts the waiters of all devices that sleep on their own threads.
var holders atomic.Int32

// An eventReader reads a device's completion events. A wake-up that passes through
// Go's poller and a second goroutine takes several switches of thread, so one
// waiter at a time may hold its thread and read them itself. Otherwise a
// goroutine does, for those that are parked. With nobody waiting they stay unread.
type eventReader struct {
	dev     *Device
	channel driver.CompletionChannel
	behind  atomic.Bool // a waiter has left an event unread

	mu      sync.Mutex
	held    bool
	parked  atomic.Int32
	watched bool // by the goroutine

	holds    uint
	most     int // holders, at the last sample
	runnable [1]metrics.Sample
}

// A lazyReader is made by the first CQ that wants events, so a program that only polls needs no completion channel.
type lazyReader struct {
	mu      sync.Mutex
	reader  *eventReader
	refused bool // by a sandbox
}

// eventReader returns nil if the device or a sandbox allows no events. The caller has entered the device.
func (d *Device) eventReader() (*eventReader, error) {
	lazy := &d.completionEvents
	lazy.mu.Lock()
	defer lazy.mu.Unlock()
	if lazy.reader != nil || lazy.refused || !d.Features().Has(FeatureCQEvents) {
		return lazy.reader, nil
	}
	channel, err := d.provider.OpenCompletionChannel()
	if lazy.refused = errors.Is(err, errors.ErrUnsupported); lazy.refused {
		return nil, nil //nolint:nilnil // Its CQs are polled.
	} else if err != nil {
		return nil, err
	}
	r := &eventReader{dev: d, channel: channel}
	r.runnable[0].Name = "/sched/goroutines/runnable:goroutines"
	metrics.Read(r.runnable[:]) // the first call allocates
	lazy.reader = r
	d.readers.Go(r.serve)
	return r, nil
}

func (r *eventReader) serve() { r.channel.Serve(r.deliverAll) }

// deliver passes on one event, and reports whether there was one.
func (r *eventReader) deliver() bool {
	cookie, ok, err := r.channel.Take()
	if err != nil {
		r.dev.readerEnded(err)
	}
	if !ok {
		return false
	}
	if cq, ok := r.dev.find(cookie).(*CQ); ok {
		cq.notified()
	}
	return true
}

// catchUp reads an event that a waiter left, which spares the next a false start.
func (r *eventReader) catchUp() {
	if r.behind.Load() && r.behind.Swap(false) {
		r.deliver()
	}
}

func (r *eventReader) deliverAll() {
	for more := true; more; {
		more = r.deliver()
	}
}

// change counts parked waiters, gives up the hold if asked, and has the
// goroutine watch if it is needed.
func (r *eventReader) change(parked int32, release bool) {
	r.mu.Lock()
	waiting := r.parked.Add(parked)
	r.held = r.held && !release
	var err error
	if waiting > 0 && !r.held && !r.watched {
		err = r.channel.Watch(true)
		r.watched = err == nil
	}
	r.mu.Unlock()
	if err != nil {
		r.dev.readerEnded(err) // better than waiters that never wake
	}
}

// take makes the caller the one who reads events, if nobody is and there is room
// for so many holders.
func (r *eventReader) take(holders int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held || holders > r.room() || r.watched && r.channel.Watch(false) != nil {
		return false
	}
	r.held, r.watched = true, false
	return true
}

// room returns how many waiters may hold their threads, and so their processors.
// It is none if goroutines have lately been waiting for one. Otherwise half stay
// free for timers, the network and whoever ends a context.
func (r *eventReader) room() int {
	if r.holds++; r.holds%holdsPerSample == 1 {
		metrics.Read(r.runnable[:])
		r.most = 0
		if count := r.runnable[0].Value; count.Kind() == metrics.KindUint64 && count.Uint64() == 0 {
			r.most = runtime.GOMAXPROCS(0) / 2
		}
	}
	return r.most
}

// await is the sleep of a waiter on cq: held if it may be, and then parked.
// A waiter that is eager for any completion may be woken for none.
func (r *eventReader) await(ctx context.Context, cq *CQ, wakeup chan struct{}, eager bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if cq.follows(ctx) && r.hold(ctx, cq, wakeup, eager) {
		return nil
	}
	r.change(1, false)
	defer r.change(-1, false)
	return park(ctx, wakeup)
}

// hold reports whether the waiter was woken in time.
func (r *eventReader) hold(ctx context.Context, cq *CQ, wakeup chan struct{}, eager bool) bool {
	defer holders.Add(-1)
	if !r.take(int(holders.Add(1))) {
		return false
	}
	defer r.change(0, true)
	for start, left := time.Now(), holdLimit; left > 0; left = holdLimit - time.Since(start) {
		// Whoever signals after the look at wakeup finds the channel to kick.
		cq.waiters.sleeper.Store(r)
		ready := len(wakeup) == 0 && ctx.Err() == nil && r.channel.Sleep(left)
		cq.waiters.sleeper.Store(nil)
		if ready && eager && r.parked.Load() == 0 {
			// The event is most likely this waiter's, and can be read later.
			r.behind.Store(true)
			return true
		}
		delivered := ready && r.deliver()
		select {
		case <-wakeup:
			return true
		default:
		}
		if delivered || ctx.Err() != nil {
			break // another's event has woken a goroutine, which can have this processor
		}
	}
	return false
}

// follows reports whether the end of ctx is sure to wake a waiter that cannot
// select on it. Arranging that allocates, so it is done only for a context that
// comes twice in a row, and is kept for its next waits.
func (cq *CQ) follows(ctx context.Context) bool {
	done, w := ctx.Done(), &cq.waiters
	if done == nil {
		return true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.closed || w.inUse > 1: // another waiter may rely on what is arranged
	case done != w.followed:
		w.unfollow()
		w.followed = done
	case w.stopFollowing == nil:
		w.stopFollowing = context.AfterFunc(ctx, cq.wake)
	}
	return done == w.followed && w.stopFollowing != nil
}

func (w *waiters) unfollow() {
	if w.stopFollowing != nil {
		w.stopFollowing()
	}
	w.followed, w.stopFollowing = nil, nil
}
