package mmio

import "sync/atomic"

// In ordinary memory, amd64 lets nothing pass an earlier load and no store pass an earlier store,
// as seen by devices too. Go's compiler keeps stores in order, and moves no load above an atomic
// one. Hence these need no instruction of their own, and inline.

func toDevice()                            {}
func fromDevice()                          {}
func read32(p *uint32) uint32              { return atomic.LoadUint32(p) }
func read64(p *uint64) uint64              { return atomic.LoadUint64(p) }
func publish(record *uint32, value uint32) { *record = value }
