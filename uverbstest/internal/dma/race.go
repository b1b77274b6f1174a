//go:build race

package dma

import (
	"runtime"
	"unsafe"
)

// Watched says whether the race detector is on.
const Watched = true

// Copy is the built-in copy, hidden from the race detector, which sees the built-in even in such a function.
//
//go:norace
//go:noinline
func Copy(to, from []byte) int {
	const step = 256
	n := min(len(to), len(from))
	at := 0
	for ; at+step <= n; at += step {
		*(*[step]byte)(to[at:]) = *(*[step]byte)(from[at:])
	}
	for ; at < n; at++ {
		to[at] = from[at]
	}
	return n
}

func showRead(b []byte) { runtime.RaceReadRange(unsafe.Pointer(unsafe.SliceData(b)), len(b)) }

func showWrite(b []byte) { runtime.RaceWriteRange(unsafe.Pointer(unsafe.SliceData(b)), len(b)) }

// Observe comes before a remote read. It orders the caller after whoever stored to the memory with sync/atomic, since
// a target may say in that way that it is ready for a write. Of a long read, only the two ends count.
func Observe(b []byte) {
	const edge = 256
	eachWord(b[:min(len(b), edge)], runtime.RaceAcquire)
	eachWord(b[max(len(b)-edge, min(len(b), edge)):], runtime.RaceAcquire)
}

// publish orders the caller before whoever loads a word of b with sync/atomic, of either width.
func publish(b []byte) { eachWord(b, runtime.RaceReleaseMerge) }

func eachWord(b []byte, visit func(unsafe.Pointer)) {
	const size = 4
	for at := int(-Address(b) % size); at+size <= len(b); at += size {
		visit(unsafe.Pointer(&b[at]))
	}
}
