package latch

import "sync/atomic"

// A Counter is a number that one goroutine at a time writes and any may read.
// Store has release order and no more: unlike an atomic store, it may be
// passed by the writer's later loads. In return it costs no locked instruction.
type Counter struct{ value atomic.Uint64 }

// Load returns the value, and with it all that its writer did before Store.
func (c *Counter) Load() uint64 { return c.value.Load() }
