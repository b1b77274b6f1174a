//go:build (!amd64 && !arm64) || race

package latch

import "sync/atomic"

// Peek loads a pointer that is only compared.
func Peek[T any](p *atomic.Pointer[T]) *T { return p.Load() }

func (c *Counter) peek() uint64 { return c.value.Load() }
