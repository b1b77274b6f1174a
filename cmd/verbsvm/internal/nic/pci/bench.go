package pci

import (
	"slices"
	"time"
)

// A Bench holds a model for a native test, which plays the guest. Its clock
// moves only in [Bench.Advance]. It is for one goroutine.
type Bench struct {
	// RAM is guest memory, from address zero.
	RAM []byte
	// Interrupts lists the vectors signalled so far.
	Interrupts []int

	function *function
	clock    benchClock
}

// NewBench plugs a model into a machine with so many bytes of RAM.
func NewBench(m Model, ramSize int) *Bench {
	b := &Bench{RAM: make([]byte, ramSize)}
	b.function = newFunction(m, &b.clock)
	b.function.bus.memory = memory{{0, b.RAM}}
	b.function.bus.interrupt = func(vector int) { b.Interrupts = append(b.Interrupts, vector) }
	return b
}

// Read loads from a BAR.
func (b *Bench) Read(bar int, offset uint64, size int) uint64 {
	return b.function.readBAR(bar, offset, size)
}

// Write stores to a BAR.
func (b *Bench) Write(bar int, offset uint64, size int, value uint64) {
	b.function.writeBAR(bar, offset, size, value)
}

// Violations returns those seen since the last call, or nil.
func (b *Bench) Violations() error { return b.function.bus.verdict() }

// Advance moves the clock on, running each timer as it falls due.
func (b *Bench) Advance(d time.Duration) {
	c := &b.clock
	end := c.time + d
	for len(c.timers) > 0 && c.timers[0].due <= end {
		next := c.timers[0]
		c.time, c.timers = next.due, c.timers[1:]
		next.run()
	}
	c.time = end
}

type benchClock struct {
	time   time.Duration
	timers []benchTimer // soonest first
}

type benchTimer struct {
	due time.Duration
	run func()
}

func (c *benchClock) now() time.Duration { return c.time }

func (c *benchClock) after(d time.Duration, f func()) {
	i := len(c.timers)
	for i > 0 && c.timers[i-1].due > c.time+d {
		i--
	}
	c.timers = slices.Insert(c.timers, i, benchTimer{c.time + d, f})
}
