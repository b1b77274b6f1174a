package uverbs

import (
	"context"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goverbs/goverbs/internal/kernel"
)

const (
	// holdLimit is how long a waiter sleeps on its own thread before it
	// parks. It ends after the kernel's next tick, so its timer costs nothing.
	holdLimit = 5 * time.Millisecond

	// holdsPerCensus is how many waits follow one look at the run queues.
	holdsPerCensus = 16
)

// holders counts the waiters of all devices that sleep on their own threads.
var holders atomic.Int32

// A lookout reads a device's completion events. A wake-up that passes through
// Go's poller and a second goroutine takes several switches of thread, so one
// waiter at a time may hold its thread and read them itself. Otherwise a
// goroutine does, for those that are parked. With nobody waiting they stay unread.
type lookout struct {
	dev     *Device
	channel *kernel.CompletionChannel

	mu      sync.Mutex
	held    bool
	parked  int
	watched bool // by the goroutine

	holds    uint
	runnable [1]metrics.Sample
}

func newLookout(d *Device) (*lookout, error) {
	channel, err := d.kernel.OpenCompletionChannel()
	if err != nil {
		return nil, err
	}
	l := &lookout{dev: d, channel: channel}
	l.runnable[0].Name = "/sched/goroutines/runnable:goroutines"
	metrics.Read(l.runnable[:]) // the first call allocates
	return l, nil
}

func (l *lookout) serve() { l.channel.Serve(l.deliverAll) }

// deliver passes on one event, and reports whether there was one.
func (l *lookout) deliver() bool {
	cookie, ok, err := l.channel.Take()
	if err != nil {
		l.dev.readerEnded(err)
	}
	if !ok {
		return false
	}
	if cq, ok := l.dev.find(cookie).(*CQ); ok {
		cq.notified()
	}
	return true
}

func (l *lookout) deliverAll() {
	for more := true; more; {
		more = l.deliver()
	}
}

// change counts parked waiters, gives up the hold if asked, and has the
// goroutine watch if it is needed.
func (l *lookout) change(parked int, release bool) {
	l.mu.Lock()
	l.parked += parked
	l.held = l.held && !release
	var err error
	if l.parked > 0 && !l.held && !l.watched {
		err = l.channel.Watch(true)
		l.watched = err == nil
	}
	l.mu.Unlock()
	if err != nil {
		l.dev.readerEnded(err) // better than waiters that never wake
	}
}

// take makes the caller the one who reads events, if nobody is.
func (l *lookout) take() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held || l.crowded() || l.watched && l.channel.Watch(false) != nil {
		return false
	}
	l.held, l.watched = true, false
	return true
}

// crowded reports whether goroutines have lately been waiting for a processor.
// A waiter that holds its thread keeps one from them.
func (l *lookout) crowded() bool {
	if l.holds++; l.holds%holdsPerCensus == 1 {
		metrics.Read(l.runnable[:])
	}
	count := l.runnable[0].Value
	return count.Kind() != metrics.KindUint64 || count.Uint64() > 0
}

// await is the sleep of a waiter on cq: held if it may be, and then parked.
func (l *lookout) await(ctx context.Context, cq *CQ, bell chan struct{}) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if cq.follows(ctx) && l.hold(ctx, cq, bell) {
		return nil
	}
	l.change(1, false)
	defer l.change(-1, false)
	return park(ctx, bell)
}

// hold reports whether the bell rang in time.
func (l *lookout) hold(ctx context.Context, cq *CQ, bell chan struct{}) bool {
	// Half the processors stay free for timers, the network and whoever ends ctx.
	defer holders.Add(-1)
	if int(holders.Add(1)) > runtime.GOMAXPROCS(0)/2 || !l.take() {
		return false
	}
	defer l.change(0, true)
	for start, left := time.Now(), holdLimit; left > 0; left = holdLimit - time.Since(start) {
		// Whoever rings after the look at the bell finds the channel to kick.
		cq.waiters.sleeper.Store(l.channel)
		ready := len(bell) == 0 && ctx.Err() == nil && l.channel.Sleep(left)
		cq.waiters.sleeper.Store(nil)
		delivered := ready && l.deliver()
		select {
		case <-bell:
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
