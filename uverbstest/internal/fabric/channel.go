package fabric

import (
	"os"
	"slices"
	"sync"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
)

// An asyncChannel implements [driver.AsyncChannel].
type asyncChannel struct {
	f        *Fabric
	changed  sync.Cond
	events   fifo[driver.AsyncEvent]
	handling bool // The reader has taken an event, and not come back for the next.
	open     bool
}

func (c *session) OpenAsyncChannel() (driver.AsyncChannel, error) {
	defer c.f.lock().unlock()
	c.async.open = true
	return &c.async, nil
}

func (c *session) raise(event driver.EventType, element uint64) {
	if !c.nic.lost {
		c.async.events.push(driver.AsyncEvent{Type: event, Element: element})
		c.async.changed.Signal()
	}
}

func (a *asyncChannel) Next() (driver.AsyncEvent, error) {
	defer a.f.lock().unlock()
	a.handling = false
	a.f.handled.Broadcast()
	for a.open && a.events.len == 0 {
		a.changed.Wait()
	}
	if !a.open {
		return driver.AsyncEvent{}, os.ErrClosed
	}
	a.handling = true
	return a.events.pop(), nil
}

func (a *asyncChannel) Close() error {
	defer a.f.lock().unlock()
	a.open = false
	a.changed.Signal()
	a.f.handled.Broadcast()
	return nil
}

// awaitEvents returns once uverbs has acted on the host's events, so that a test sees the effect of a change as soon as
// it has made it. It lets go of the lock meanwhile.
func (f *Fabric) awaitEvents(h *Host) {
	busy := func(c *session) bool { return c.async.open && (c.async.events.len > 0 || c.async.handling) }
	for slices.ContainsFunc(h.devices, func(d *Device) bool { return slices.ContainsFunc(d.sessions, busy) }) {
		f.plan()
		f.handled.Wait()
	}
}

// A completionChannel implements [driver.CompletionChannel].
type completionChannel struct {
	f               *Fabric
	changed         sync.Cond // for Serve
	cookies         fifo[driver.Cookie]
	watched, closed bool

	// For Sleep, which one goroutine calls at a time.
	wakeup chan struct{}
	limit  *time.Timer
}

func (c *session) OpenCompletionChannel() (driver.CompletionChannel, error) {
	ch := &completionChannel{f: c.f, wakeup: make(chan struct{}, 1), limit: time.NewTimer(never)}
	ch.changed.L = &c.f.mu
	defer c.f.lock().unlock()
	c.channels = append(c.channels, ch)
	return ch, nil
}

func (ch *completionChannel) raise(cookie driver.Cookie) {
	ch.cookies.push(cookie)
	if ch.watched {
		ch.changed.Signal()
	}
	ch.Kick()
}

func (ch *completionChannel) Take() (driver.Cookie, bool, error) {
	defer ch.f.lock().unlock()
	switch {
	case ch.closed:
		return 0, false, os.ErrClosed
	case ch.cookies.len == 0:
		return 0, false, nil
	}
	return ch.cookies.pop(), true, nil
}

func (ch *completionChannel) Serve(ready func()) {
	for ch.await() {
		ready()
	}
}

func (ch *completionChannel) await() (open bool) {
	defer ch.f.lock().unlock()
	for !ch.closed && (!ch.watched || ch.cookies.len == 0) {
		ch.changed.Wait()
	}
	return !ch.closed
}

func (ch *completionChannel) Watch(on bool) error {
	defer ch.f.lock().unlock()
	if ch.closed {
		return os.ErrClosed
	}
	if ch.watched = on; on && ch.cookies.len > 0 {
		ch.changed.Signal()
	}
	return nil
}

func (ch *completionChannel) Sleep(limit time.Duration) (ready bool) {
	if ch.ready() {
		return true
	}
	ch.limit.Reset(limit)
	defer ch.limit.Stop()
	select {
	case <-ch.wakeup:
	case <-ch.limit.C:
	}
	return ch.ready()
}

func (ch *completionChannel) ready() bool {
	defer ch.f.lock().unlock()
	return ch.closed || ch.cookies.len > 0
}

func (ch *completionChannel) Kick() { signal(ch.wakeup) }

func (ch *completionChannel) Close() error {
	defer ch.f.lock().unlock()
	ch.close()
	return nil
}

func (ch *completionChannel) close() {
	ch.closed = true
	ch.changed.Signal()
	ch.Kick()
}

// endReaders lets the goroutines of a device end that nobody will close. In a bubble they would outlive the test.
func (c *session) endReaders() {
	c.async.open = false
	c.async.changed.Signal()
	for _, ch := range c.channels {
		ch.close()
	}
}
