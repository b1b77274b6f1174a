//go:build !amd64

package vm

// hostTicksKHz is the rate of an emulated TSC on a host that has none: QEMU counts nanoseconds.
func hostTicksKHz() uint64 { return 1_000_000 }
