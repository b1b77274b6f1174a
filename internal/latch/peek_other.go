//go:build (!amd64 && !arm64) || race

package latch

import "sync/atomic"

// Peek loads a pointer that is only compared.
func Peek[T any](p *atomic.Pointer[T]) *T { return p.Load() }

// Peek is Load for the writer, or for a comparison that orders nothing.
func (c *Counter) Peek() uint64 { return c.value.Load() }
