//go:build linux && (amd64 || arm64)

package ucma

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const devicePath = "/dev/infiniband/rdma_cm"

type kernelDevice struct{}

func (kernelDevice) Open() (int, error) {
	return unix.Open(devicePath, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
}

func (kernelDevice) Write(fd int, command []byte) error {
	_, err := unix.Write(fd, command)
	return err
}

// file is an open rdma_cm device. Only the channel's thread uses it.
type file struct {
	device Device
	fd     int
	poller *os.File
}

// openFile opens the device. From then on, ready is signalled for new events.
func openFile(ready chan<- struct{}) (*file, error) {
	var device Device = kernelDevice{}
	if d := substitute.Load(); d != nil {
		device = *d
	}
	fd, err := device.Open()
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil, fmt.Errorf("open %s: %w (load the rdma_ucm module, or pass the device to the container)",
			devicePath, err)
	case errors.Is(err, unix.EACCES):
		return nil, fmt.Errorf("open %s: %w (its usual mode is 0666)", devicePath, err)
	case err != nil:
		return nil, fmt.Errorf("open %s: %w", devicePath, err)
	}
	f := &file{device: device, fd: fd, poller: os.NewFile(uintptr(fd), devicePath)}
	raw, err := f.poller.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, f.close())
	}
	// The callback must not wait for the thread, whose close waits for it.
	go func() {
		_ = raw.Read(func(uintptr) bool { // ends when the file is closed
			select {
			case ready <- struct{}{}:
			default:
			}
			return false
		})
	}()
	return f, nil
}

func (f *file) write(command []byte) error {
	for {
		if err := f.device.Write(f.fd, command); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (f *file) close() error { return f.poller.Close() }
