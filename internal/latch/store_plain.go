//go:build linux && amd64 && !race

package latch

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The commands of membarrier(2), which Linux has had since 4.14.
const (
	membarrierQuery                    = 0
	membarrierPrivateExpedited         = 1 << 3
	membarrierRegisterPrivateExpedited = 1 << 4
)

// Store sets the value. On amd64 every store has release order, and the compiler keeps stores in program order.
// The store may wait in the processor's store buffer while later loads go ahead.
func (c *Counter) Store(v uint64) { *(*uint64)(unsafe.Pointer(&c.value)) = v }

// Fence is the slow half of a handshake whose fast half stores a [Counter] and then loads a flag.
// Once the caller has set the flag and Fence has returned true, every other goroutine either will see the flag
// or has its store visible. It returns false if the kernel refuses.
func Fence() bool {
	_, ok := membarrier(membarrierPrivateExpedited)
	if !ok {
		// A process must register first. That takes milliseconds, and most never need a fence.
		membarrier(membarrierRegisterPrivateExpedited)
		_, ok = membarrier(membarrierPrivateExpedited)
	}
	return ok
}

// CanFence reports whether [Fence] works. If a sandbox forbids it, the fast half must use [Counter.StoreFenced].
func CanFence() bool { return canFence() }

var canFence = sync.OnceValue(func() bool {
	commands, ok := membarrier(membarrierQuery)
	return ok && commands&membarrierPrivateExpedited != 0
})

func membarrier(command uintptr) (result uintptr, ok bool) {
	result, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, command, 0, 0)
	return result, errno == 0
}
