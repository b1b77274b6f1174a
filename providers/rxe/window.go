package rxe

import (
	"errors"
	"slices"
	"sync"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// bindings follow which QP each window of type 2 is bound through. Only patched
// kernels refuse to destroy such a QP; the others hang for 50 s and then free it
// under the window. So the provider refuses by itself, unless it is sure that
// each bind that the QP posted has been undone.
type bindings struct {
	mu      sync.Mutex
	windows map[windowIndex][]binding // of every open window of type 2
}

// A windowIndex is the part of a window's key that never changes.
type windowIndex uint32

func indexOf(key uint32) windowIndex { return windowIndex(key >> 8) }

// A binding is a key that may be valid.
type binding struct {
	key     uint32
	through *sendQueue
}

// A keyChange is a request that binds or invalidates a key.
type keyChange struct {
	request     uint64 // its number in the ledger
	key         uint32
	invalidates bool
}

func (b *bindings) open(key uint32) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.windows[indexOf(key)] = nil
}

func (b *bindings) close(key uint32) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.windows, indexOf(key))
}

// A trackedWindow is a window of type 2, whose bindings are followed while it exists.
type trackedWindow struct {
	kernel.MW
	bindings *bindings
}

func (d *device) AllocMW(pd driver.PD, kind driver.MWType) (driver.MW, error) {
	mw, err := d.Kernel.AllocMW(pd, kind, kernel.Payload{})
	if err != nil || kind != driver.MWType2 {
		return mw, err
	}
	d.bindings.open(mw.RKey())
	return trackedWindow{mw, &d.bindings}, nil
}

func (w trackedWindow) Destroy() error {
	err := w.MW.Destroy()
	if err == nil || errors.Is(err, syscall.EIO) {
		w.bindings.close(w.RKey())
	}
	return err
}

// apply records the requests of a batch that s is posting.
func (b *bindings) apply(s *sendQueue, changes []keyChange) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range changes {
		if c.invalidates {
			s.invalidations = append(s.invalidations, c)
			s.invalidating.Store(true)
		} else if keys, open := b.windows[indexOf(c.key)]; open {
			b.windows[indexOf(c.key)] = append(keys, binding{c.key, s})
		}
	}
}

// revoked takes note of a key that the peer invalidated.
func (b *bindings) revoked(key uint32) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drop(key)
}

func (b *bindings) drop(key uint32) {
	keys := b.windows[indexOf(key)]
	if i := slices.IndexFunc(keys, func(k binding) bool { return k.key == key }); i >= 0 {
		b.windows[indexOf(key)] = slices.Delete(keys, i, i+1)
	}
}

// settle drops the keys that the kernel has invalidated for s, and gives up on
// the other requests before number end, whose slots are about to be reused. The
// slot tells: a request can be done and yet be flushed, or have no completion.
func (b *bindings) settle(s *sendQueue, end uint64) {
	if !s.invalidating.Load() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	s.invalidations = slices.DeleteFunc(s.invalidations, func(c keyChange) bool {
		done := s.ring.done(s.origin + uint32(c.request))
		if done {
			b.drop(c.key)
		}
		return done || c.request < end
	})
	s.invalidating.Store(len(s.invalidations) > 0)
}

var errHoldsWindow = errors.New("a memory window of type 2 that it bound may still be valid; " +
	"close the window first, or invalidate it and await the completion")

// Busy refuses while a window that the QP bound may still be valid.
func (q *qp) Busy() error {
	b := q.send.bindings
	b.settle(q.send, 0)
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, keys := range b.windows {
		if slices.ContainsFunc(keys, func(k binding) bool { return k.through == q.send }) {
			return errHoldsWindow
		}
	}
	return nil
}
