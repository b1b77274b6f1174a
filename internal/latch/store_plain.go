//go:build linux && amd64 && !race

package latch

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The commands of membarrier(2), which Linux has had since 4.14.
const (
	membarrierPrivateExpedited         = 1 << 3
	membarrierRegisterPrivateExpedited = 1 << 4
)

// Store sets the value. On amd64 every store has release order, and the compiler keeps stores in program order.
// The store may wait in the processor's store buffer while later loads go ahead.
func (c *Counter) Store(v uint64) { *(*uint64)(unsafe.Pointer(&c.value)) = v }

// Fence is the slow half of a handshake whose fast half stores a [Counter] and then loads a flag.
// Once the caller has set the flag and Fence has returned, every other goroutine either will see the flag
// or has its store visible.
func Fence() {
	if membarrier(membarrierPrivateExpedited) {
		return
	}
	// A process must register first. That takes milliseconds, and most never need a fence.
	if membarrier(membarrierRegisterPrivateExpedited) && membarrier(membarrierPrivateExpedited) {
		return
	}
	// A sandbox refuses the call. Stopping the world is slower, and also takes every goroutine through a barrier.
	// Go does not promise that ReadMemStats stops it, so TestFenceInASandbox fails if that changes.
	runtime.ReadMemStats(new(runtime.MemStats))
}

func membarrier(command uintptr) (ok bool) {
	_, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, command, 0, 0)
	return errno == 0
}
