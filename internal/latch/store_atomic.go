//go:build !linux || !amd64 || race

package latch

// Store sets the value.
func (c *Counter) Store(v uint64) { c.value.Store(v) }

// Fence has nothing to do where Store is atomic, since Go's atomic operations are sequentially consistent.
func Fence() {}
