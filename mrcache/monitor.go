package mrcache

import (
	"sync"
	"sync/atomic"
)

// monitor reads a userfaultfd on behalf of every open Notifier. They share one
// because the kernel lets a page belong to only one, and a program with several
// devices caches the same memory for each.
//
// A thread that changes watched memory sleeps until its event is read. So
// nothing slow, and no caller's code, ever runs under mu.
type monitor struct {
	uffd *uffd
	// changes moves, under mu, before events are read. Whoever learns that a
	// munmap has returned therefore sees it moved, and on taking mu finds the
	// event delivered.
	changes atomic.Uint64

	mu      sync.Mutex // also guards every Notifier of this monitor
	watches index[*watch]
	// discarded is the memory that madvise has been called on. The kernel tells
	// of that before it drops the pages and never says when it has, so pages
	// pinned there since may be about to go. It stays registered, so that its
	// unmapping is seen.
	discarded spanSet
}

// change is one event of the kernel's.
type change struct {
	span
	kind    EventType
	movedTo uintptr
}

// shared holds the monitor for as long as any Notifier is open.
var shared struct {
	sync.Mutex
	monitor *monitor
	users   int
}

func holdMonitor() (*monitor, error) {
	shared.Lock()
	defer shared.Unlock()
	if shared.users == 0 {
		u, err := openUffd()
		if err != nil {
			return nil, err
		}
		m := &monitor{uffd: u}
		go u.serve(func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.drain()
		})
		shared.monitor = m
	}
	shared.users++
	return shared.monitor, nil
}

func releaseMonitor() error {
	shared.Lock()
	defer shared.Unlock()
	if shared.users--; shared.users > 0 {
		return nil
	}
	m := shared.monitor
	shared.monitor = nil
	return m.uffd.close()
}

// drain delivers the events that wait in the kernel.
func (m *monitor) drain() {
	if !m.uffd.readable() {
		return
	}
	m.changes.Add(1)
	for c, ok := m.uffd.read(); ok; c, ok = m.uffd.read() {
		m.deliver(c)
	}
}

func (m *monitor) deliver(c change) {
	var movedTo span
	switch c.kind {
	case EventDiscarded:
		m.discarded.add(c.span)
	case EventMoved:
		// The kernel's registration travels with the pages.
		movedTo = span{c.movedTo, c.movedTo + c.len()}
		m.discarded.remove(c.span)
	case EventUnmapped:
		m.discarded.remove(c.span)
	}
	hit := m.watches.overlapping(c.span)
	var ended spanSet
	for _, w := range hit {
		m.watches.remove(&w.node)
		w.notifier.fire(w, c)
		ended.add(w.pages())
	}
	if c.kind == EventUnmapped {
		ended.remove(c.span)
	}
	if movedTo.len() > 0 {
		ended.add(movedTo)
	}
	for _, s := range ended {
		m.unregister(s)
	}
}

// unregister gives back those of the pages that nothing needs watched.
func (m *monitor) unregister(pages span) {
	unneeded := spanSet{pages}
	for _, w := range m.watches.overlapping(pages) {
		unneeded.remove(w.pages())
	}
	for _, s := range m.discarded.overlapping(pages) {
		unneeded.remove(s)
	}
	for _, s := range unneeded {
		m.uffd.unregister(s)
	}
}
