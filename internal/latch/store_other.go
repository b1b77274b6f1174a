//go:build !amd64 || race

package latch

// Store sets the value.
func (c *Counter) Store(v uint64) { c.value.Store(v) }
