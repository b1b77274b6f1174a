//go:build (amd64 || arm64) && !race

package latch

import (
	"sync/atomic"
	"unsafe"
)

// Peek loads a pointer that is only compared, so the load orders nothing. In a
// chain of conditions, the compiler makes half the code of it that it makes of
// an atomic load.
func Peek[T any](p *atomic.Pointer[T]) *T { return *(**T)(unsafe.Pointer(p)) }

// Peek is Load for the writer, or for a comparison that orders nothing.
func (c *Counter) Peek() uint64 { return *(*uint64)(unsafe.Pointer(&c.value)) }
