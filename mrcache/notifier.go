package mrcache

import (
	"container/list"
	"context"
	"fmt"
	"time"
)

// Cookie is the caller's name for a watch.
type Cookie uint64

// An EventType says what happened to watched memory.
type EventType uint8

// The types of [Event].
const (
	EventUnmapped  EventType = iota + 1 // munmap, a shrinking mremap, or MAP_FIXED over it
	EventMoved                          // mremap to another address
	EventDiscarded                      // madvise with MADV_DONTNEED, MADV_FREE or MADV_REMOVE
)

// String says what happened.
func (t EventType) String() string {
	switch t {
	case EventUnmapped:
		return "unmapped"
	case EventMoved:
		return "moved"
	case EventDiscarded:
		return "discarded"
	}
	return fmt.Sprintf("EventType(%d)", uint8(t))
}

// Event reports the first change to a watched buffer, which ends the watch.
type Event struct {
	Cookie      Cookie
	Type        EventType
	Offset, Len int // the part of the buffer that this change touched
}

// Notifier tells when memory outside the Go heap loses its pages. It needs no
// privilege, loses no event, and is safe for concurrent use. By the time the
// call that made a change returns, its event can be read.
//
// It sees munmap, mremap, MAP_FIXED and madvise in this process. It cannot see
// shared memory lose pages through its file (ftruncate, a punched hole) or
// through another process, nor shmdt, SHM_REMAP or MADV_GUARD_INSTALL.
//
// A watch splits its mapping for the kernel, so that an mremap across the
// watch's edge fails with EFAULT. Stop the watch first.
//
// The changing thread sleeps until a goroutine has taken note. Never change
// watched memory through [syscall.RawSyscall], which can keep that goroutine
// from running; ordinary system calls and cgo calls do not.
type Notifier struct {
	monitor *monitor
	// The rest is guarded by monitor.mu.
	watches map[Cookie]*watch // live, or with an unread event
	events  list.List         // of *watch
	wake    chan struct{}     // made by a waiter, closed by an event or Close
	closed  bool
}

type watch struct {
	node[*watch]
	notifier *Notifier
	event    Event
	queued   *list.Element // set once the watch has fired
}

// OpenNotifier returns a notifier that watches nothing yet. Where userfaultfd
// is forbidden the error matches [os.ErrPermission], and where it is missing,
// [errors.ErrUnsupported].
func OpenNotifier() (*Notifier, error) {
	m, err := holdMonitor()
	if err != nil {
		return nil, fmt.Errorf("mrcache: open notifier: %w", err)
	}
	return &Notifier{monitor: m, watches: map[Cookie]*watch{}}, nil
}

// Watch asks for one event when any part of buf changes. Watches may overlap
// and need no alignment. The cookie is taken until its event is read or
// [Notifier.Stop] is called.
//
// Go's own memory is refused with [ErrGoMemory]. Mappings of ordinary files
// cannot be watched, and hugetlb memory only in whole huge pages.
func (n *Notifier) Watch(buf []byte, cookie Cookie) error {
	var err error
	switch {
	case len(buf) == 0:
		err = errEmpty
	case !tellsGoMemory():
		err = errUnknownOrigin
	case isGoMemory(buf):
		err = ErrGoMemory
	default:
		n.settle() // so that the end of an earlier mapping here is not taken for buf's
		_, err = n.watch(spanOf(buf), cookie)
	}
	if err != nil {
		return fmt.Errorf("mrcache: watch %d bytes at %#x: %w", len(buf), spanOf(buf).start, err)
	}
	return nil
}

// watch also reports whether part of s has been discarded before.
func (n *Notifier) watch(s span, cookie Cookie) (discarded bool, err error) {
	m := n.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	if n.closed {
		return false, ErrClosed
	}
	if n.watches[cookie] != nil {
		return false, fmt.Errorf("cookie %d is taken", cookie)
	}
	if err := m.uffd.register(s.pages()); err != nil {
		return false, err
	}
	w := &watch{notifier: n, event: Event{Cookie: cookie}}
	w.span, w.owner = s, w
	n.watches[cookie] = w
	m.watches.insert(&w.node)
	return len(m.discarded.overlapping(s)) > 0, nil
}

// Stop ends a watch, and drops its event if that is still unread. It returns
// [ErrUnknownCookie] if there is neither.
func (n *Notifier) Stop(cookie Cookie) error {
	n.monitor.mu.Lock()
	defer n.monitor.mu.Unlock()
	if n.closed {
		return fmt.Errorf("mrcache: stop watch %d: %w", cookie, ErrClosed)
	}
	w := n.watches[cookie]
	if w == nil {
		return fmt.Errorf("mrcache: stop watch %d: %w", cookie, ErrUnknownCookie)
	}
	n.forget(w)
	return nil
}

// Read takes the oldest event without blocking, and reports whether there was one.
func (n *Notifier) Read() (Event, bool) {
	n.monitor.mu.Lock()
	defer n.monitor.mu.Unlock()
	first := n.events.Front()
	if first == nil {
		return Event{}, false
	}
	w, _ := first.Value.(*watch)
	n.forget(w)
	return w.event, true
}

// Wait takes the oldest event, blocking until there is one, ctx ends or the
// notifier is closed.
func (n *Notifier) Wait(ctx context.Context) (Event, error) {
	for {
		if event, ok := n.Read(); ok {
			return event, nil
		}
		if err := n.await(ctx); err != nil {
			return Event{}, err
		}
	}
}

// await blocks while there is no event.
func (n *Notifier) await(ctx context.Context) error {
	n.monitor.mu.Lock()
	closed, pending := n.closed, n.events.Len() > 0
	if n.wake == nil {
		n.wake = make(chan struct{})
	}
	wake := n.wake
	n.monitor.mu.Unlock()
	if closed {
		return fmt.Errorf("mrcache: wait for an event: %w", ErrClosed)
	}
	if pending {
		return nil
	}
	select {
	case <-wake:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Changes returns a counter, at the cost of one atomic load. Note its value,
// then read events until there are none: while it keeps that value, no call
// that changed watched memory has returned since. Other notifiers' events move
// it too.
func (n *Notifier) Changes() uint64 { return n.monitor.changes.Load() }

// Close ends all watches, drops unread events and wakes waiters. Closing twice
// is harmless.
func (n *Notifier) Close() error {
	n.monitor.mu.Lock()
	wasClosed := n.closed
	n.closed = true
	for _, w := range n.watches {
		n.forget(w)
	}
	n.wakeWaiters()
	n.monitor.mu.Unlock()
	if wasClosed {
		return nil
	}
	if err := releaseMonitor(); err != nil {
		return fmt.Errorf("mrcache: close notifier: %w", err)
	}
	return nil
}

// How long settle waits for other threads: first by yielding, then by sleeping.
const (
	settleYields = 32
	settleSleeps = 50
	settleSleep  = 200 * time.Microsecond
)

// settle waits until every change that began before the call has been
// delivered, and reports false if it gave up. The kernel frees addresses before
// it sends the event, so another thread may already have mapped them again.
func (n *Notifier) settle() bool {
	for try := range settleYields + settleSleeps {
		if n.drainIfChanging() {
			return true
		}
		if try < settleYields {
			yieldCPU()
		} else {
			time.Sleep(settleSleep)
		}
	}
	return false
}

func (n *Notifier) drainIfChanging() (quiet bool) {
	n.monitor.mu.Lock()
	defer n.monitor.mu.Unlock()
	if n.closed || !n.monitor.uffd.changing() {
		return true
	}
	n.monitor.drain()
	return false
}

// trust declares that no madvise on s is still under way.
func (n *Notifier) trust(s span) {
	m := n.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	if pages := s.pages(); !n.closed && len(m.discarded.overlapping(pages)) > 0 {
		m.discarded.remove(pages)
		m.unregister(pages)
	}
}

// fire queues the event of w, which the monitor has let go of.
func (n *Notifier) fire(w *watch, c change) {
	part := w.intersect(c.span)
	w.event.Type, w.event.Offset, w.event.Len = c.kind, int(part.start-w.start), int(part.len())
	w.queued = n.events.PushBack(w)
	n.wakeWaiters()
}

func (n *Notifier) forget(w *watch) {
	delete(n.watches, w.event.Cookie)
	if w.queued != nil {
		n.events.Remove(w.queued)
		return
	}
	n.monitor.watches.remove(&w.node)
	n.monitor.unregister(w.pages())
}

func (n *Notifier) wakeWaiters() {
	if n.wake != nil {
		close(n.wake)
		n.wake = nil
	}
}
