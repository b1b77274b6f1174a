//go:build linux && (amd64 || arm64)

package ucma

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"unsafe"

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

// writeUntil is write for a command that blocks, on a locked thread. The kernel starts a command anew after a signal,
// and reads it again, so the end of ctx first spoils its opcode.
func (f *file) writeUntil(ctx context.Context, command []byte, opcode *uint32) error {
	tid := unix.Gettid()
	defer context.AfterFunc(ctx, func() {
		atomic.StoreUint32(opcode, math.MaxUint32)
		_ = unix.Tgkill(unix.Getpid(), tid, unix.SIGURG) // Go uses that signal itself, and ignores a spare one.
	})()
	for {
		// unix.Write would show the race detector a read of the opcode.
		_, _, errno := unix.Syscall(unix.SYS_WRITE, uintptr(f.fd), uintptr(unsafe.Pointer(&command[0])),
			uintptr(len(command)))
		if errno == 0 {
			return nil
		} else if errno != unix.EINTR {
			return errno
		}
	}
}

func (f *file) close() error { return f.poller.Close() }
