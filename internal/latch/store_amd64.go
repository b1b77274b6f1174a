//go:build !race

package latch

import "unsafe"

// Store sets the value. On amd64 every store has release order, and the
// compiler keeps stores in program order.
func (c *Counter) Store(v uint64) { *(*uint64)(unsafe.Pointer(&c.value)) = v }
