// Package kernel speaks the kernel's verbs interface: it finds devices, has one
// typed function for each command, and is the one place that makes their system calls.
//
// Its [Device] and its objects are the defaults of the contract in internal/driver.
// A provider embeds them, and overrides the verbs that need a payload or a ring.
//
// A device file sees only ioctl and mmap, never write(2): native methods where
// they exist, and INVOKE_WRITE for the rest. That survives a change of
// credentials and suits sandboxes. Commands fail with the bare errno; package
// uverbs knows enough to explain it.
package kernel

import (
	"sync/atomic"

	"github.com/goverbs/goverbs/internal/driver"
)

// A System has RDMA devices. Tests put a pretend kernel in its place.
type System interface {
	Nodes() ([]driver.Node, error)
	Open(driver.Node) (File, error)
}

// A File is an open device file.
type File interface {
	// Ioctl sends an encoded RDMA_VERBS_IOCTL.
	Ioctl(request []byte) error

	// Mmap maps shared memory, which [Unmap] releases.
	Mmap(offset int64, size int, prot Protection) ([]byte, error)

	Close() error
}

// A Protection says what a mapping allows. The values are those of mmap(2).
type Protection int

// The protections.
const (
	Readable Protection = 1 << iota
	Writable
)

var substitute atomic.Pointer[System]

// Substitute makes s the system until restore is called. Devices that are
// already open keep theirs.
func Substitute(s System) (restore func()) {
	previous := substitute.Swap(&s)
	return func() { substitute.Store(previous) }
}

// Current returns the system in use: the running kernel, unless a test has
// substituted another.
func Current() System {
	if s := substitute.Load(); s != nil {
		return *s
	}
	return Host()
}
