//go:build amd64 || arm64

package kernel

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// NodeOf implements [driver.HostTopology]. It faults the page in.
func (Topology) NodeOf(memory []byte) (int, bool) {
	const nodeOfAddress = 1 | 2 // MPOL_F_NODE and MPOL_F_ADDR
	var node int32
	_, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&node)), 0, 0,
		uintptr(unsafe.Pointer(unsafe.SliceData(memory))), nodeOfAddress, 0)
	return int(node), errno == 0
}
