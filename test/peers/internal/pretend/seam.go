package pretend

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// system is the kernel as uverbs sees it.
type system struct{ kernel *Kernel }

func (s system) Nodes() ([]driver.Node, error) {
	d := s.kernel.device
	node := driver.Node{Name: d.Name, Index: -1, GUID: 1, Path: "/dev/infiniband/uverbs0",
		Driver: driver.ID(d.DriverID)}
	return []driver.Node{node}, nil
}

func (s system) Open(driver.Node) (kernel.File, error) {
	c, fd, err := s.kernel.open()
	if err != nil {
		return nil, err
	}
	return file{c, fd}, nil
}

type file struct {
	context *Context
	fd      int
}

func (f file) Ioctl(request []byte) error {
	if errno := f.context.ioctl(unsafe.Pointer(&request[0])); errno != 0 {
		return errno
	}
	return nil
}

func (f file) Mmap(offset int64, size int, prot kernel.Protection) ([]byte, error) {
	start, err := unix.MmapPtr(f.fd, offset, nil, uintptr(size), int(prot), unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(start), size), nil
}

func (f file) Close() error { return unix.Close(f.fd) }
