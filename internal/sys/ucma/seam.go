package ucma

import "sync/atomic"

// A Device is the connection manager's device file. Tests put a pretend one in its place.
type Device interface {
	// Open returns a descriptor that does not block, and is readable while there are events.
	Open() (fd int, err error)
	Write(fd int, command []byte) error
}

var substitute atomic.Pointer[Device]

// Substitute makes d the device until restore is called. A file that is open keeps its own.
func Substitute(d Device) (restore func()) {
	previous := substitute.Swap(&d)
	return func() { substitute.Store(previous) }
}
