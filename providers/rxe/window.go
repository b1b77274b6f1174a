package rxe

import "sync"

// bindings follow which QP each window of type 2 is bound through. Only patched
// kernels refuse to destroy such a QP; the others hang for 50 s and then free it
// under the window. So the provider refuses by itself.
type bindings struct {
	mu      sync.Mutex
	windows map[windowIndex]binding
}

// A windowIndex is the part of a window's key that never changes.
type windowIndex uint32

func indexOf(key uint32) windowIndex { return windowIndex(key >> 8) }

// A binding is what a request does to a window.
type binding struct {
	window  windowIndex
	through *sendQueue
	revoked bool // by an Invalidate, which may yet be flushed
}

// apply records the requests of a batch that is being posted.
func (b *bindings) apply(changes []binding) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range changes {
		// A window that is still valid stays with its QP: the new bind will fail.
		if old, known := b.windows[c.window]; c.revoked && known {
			old.revoked = true
			b.windows[c.window] = old
		} else if !c.revoked && (!known || old.revoked) {
			b.windows[c.window] = c
		}
	}
}

// forget drops a window that the peer invalidated, or that was destroyed.
func (b *bindings) forget(key uint32) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.windows, indexOf(key))
}

// doubt takes a queue's windows as valid again, after an Invalidate failed.
func (b *bindings) doubt(s *sendQueue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for index, w := range b.windows {
		if w.through == s {
			b.windows[index] = binding{window: index, through: s}
		}
	}
}

// hold reports whether a window that the queue bound may still be valid.
func (b *bindings) hold(s *sendQueue) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, w := range b.windows {
		if w.through == s && !w.revoked {
			return true
		}
	}
	return false
}

func (d *device) ForgetMW(key uint32) { d.bindings.forget(key) }
