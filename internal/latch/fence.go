package latch

import "runtime"

// Fence is the slow half of a handshake whose fast half stores a [Counter] and
// then loads a flag. Once the caller has set the flag and Fence has returned,
// every other goroutine either will see the flag or has its store visible.
func Fence() {
	// Reading the statistics stops the world, which drains each
	// processor's store buffer.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
}
