package pci

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// ErrViolation is matched by the error of a run in which the guest broke a
// rule of a device.
var ErrViolation = errors.New("device model saw a violation")

// maxViolations bounds the log. The first few tell the story.
const maxViolations = 20

// A Bus is a model's view of the machine. A model may use it only while one of
// its own methods or timers is running.
type Bus struct {
	mu         sync.Mutex
	name       string
	memory     memory
	clock      clock
	interrupt  func(vector int)
	posted     bool
	unplugged  bool
	violations []error
	unlisted   int
}

type clock interface {
	now() time.Duration
	after(time.Duration, func())
}

type hostClock struct{ start time.Time }

func (c hostClock) now() time.Duration            { return time.Since(c.start) }
func (hostClock) after(d time.Duration, f func()) { time.AfterFunc(d, f) }

// DMA returns n bytes of guest memory itself, valid until the running method
// or timer returns. A range outside RAM is a violation, and ok is false.
func (b *Bus) DMA(addr, n uint64) (data []byte, ok bool) {
	if data, ok = b.memory.slice(addr, n); !ok {
		b.Violation("DMA outside RAM: %d bytes at %#x", n, addr)
	}
	return data, ok
}

// Memory is [Bus.DMA] for a small structure that the driver has promised is there.
// After a violation it returns zeros, which lead nowhere.
func (b *Bus) Memory(addr, n uint64) []byte {
	if data, ok := b.DMA(addr, n); ok {
		return data
	}
	return make([]byte, n)
}

// Interrupt signals an MSI-X vector, or leaves it pending if it is masked.
func (b *Bus) Interrupt(vector int) { b.interrupt(vector) }

// Posted reports whether the guest runs on while its stores are on their way
// to the model, so that guest memory may be newer than the store in hand.
func (b *Bus) Posted() bool { return b.posted }

// Now returns the time since the model was plugged in.
func (b *Bus) Now() time.Duration { return b.clock.now() }

// After runs f once d has passed, unless the machine is gone by then.
func (b *Bus) After(d time.Duration, f func()) {
	b.clock.after(d, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if !b.unplugged {
			f()
		}
	})
}

// Violation records that the guest did what no correct driver does. The model
// carries on, and the run fails when it ends.
func (b *Bus) Violation(format string, args ...any) {
	if len(b.violations) == maxViolations {
		b.unlisted++
		return
	}
	b.violations = append(b.violations, fmt.Errorf("%s: %w: %s", b.name, ErrViolation, fmt.Sprintf(format, args...)))
}

// verdict empties the log into an error.
func (b *Bus) verdict() error {
	all := b.violations
	if b.unlisted > 0 {
		all = append(all, fmt.Errorf("%s: and %d more", b.name, b.unlisted))
	}
	b.violations, b.unlisted = nil, 0
	return errors.Join(all...)
}
