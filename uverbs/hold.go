package uverbs

import (
	"context"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goverbs/goverbs/internal/sys/kernel"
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
	behind  atomic.Bool // a waiter has left an event unread

	mu      sync.Mutex
	held    bool
	parked  atomic.Int32
	watched bool // by the goroutine

	holds    uint
	most     int // holders, at the last census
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

// catchUp reads an event that a waiter left, which spares the next a false start.
func (l *lookout) catchUp() {
	if l.behind.Load() && l.behind.Swap(false) {
		l.deliver()
	}
}

func (l *lookout) deliverAll() {
	for more := true; more; {
		more = l.deliver()
	}
}

// change counts parked waiters, gives up the hold if asked, and has the
// goroutine watch if it is needed.
func (l *lookout) change(parked int32, release bool) {
	l.mu.Lock()
	waiting := l.parked.Add(parked)
	l.held = l.held && !release
	var err error
	if waiting > 0 && !l.held && !l.watched {
		err = l.channel.Watch(true)
		l.watched = err == nil
	}
	l.mu.Unlock()
	if err != nil {
		l.dev.readerEnded(err) // better than waiters that never wake
	}
}

// take makes the caller the one who reads events, if nobody is and there is room
// for so many holders.
func (l *lookout) take(holders int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held || holders > l.room() || l.watched && l.channel.Watch(false) != nil {
		return false
	}
	l.held, l.watched = true, false
	return true
}

// room returns how many waiters may hold their threads, and so their processors.
// It is none if goroutines have lately been waiting for one. Otherwise half stay
// free for timers, the network and whoever ends a context.
func (l *lookout) room() int {
	if l.holds++; l.holds%holdsPerCensus == 1 {
		metrics.Read(l.runnable[:])
		l.most = 0
		if count := l.runnable[0].Value; count.Kind() == metrics.KindUint64 && count.Uint64() == 0 {
			l.most = runtime.GOMAXPROCS(0) / 2
		}
	}
	return l.most
}

// await is the sleep of a waiter on cq: held if it may be, and then parked.
// A waiter that is eager for any completion may be woken for none.
func (l *lookout) await(ctx context.Context, cq *CQ, bell chan struct{}, eager bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if cq.follows(ctx) && l.hold(ctx, cq, bell, eager) {
		return nil
	}
	l.change(1, false)
	defer l.change(-1, false)
	return park(ctx, bell)
}

// hold reports whether the waiter was woken in time.
func (l *lookout) hold(ctx context.Context, cq *CQ, bell chan struct{}, eager bool) bool {
	defer holders.Add(-1)
	if !l.take(int(holders.Add(1))) {
		return false
	}
	defer l.change(0, true)
	for start, left := time.Now(), holdLimit; left > 0; left = holdLimit - time.Since(start) {
		// Whoever rings after the look at the bell finds the channel to kick.
		cq.waiters.sleeper.Store(l.channel)
		ready := len(bell) == 0 && ctx.Err() == nil && l.channel.Sleep(left)
		cq.waiters.sleeper.Store(nil)
		if ready && eager && l.parked.Load() == 0 {
			// The event is most likely this waiter's, and can be read later.
			l.behind.Store(true)
			return true
		}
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
