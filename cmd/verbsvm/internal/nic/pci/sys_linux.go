package pci

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// A socket is a Unix stream socket in blocking mode. A vCPU waits for each
// answer, and a thread blocked in the kernel wakes sooner than Go's poller.
type socket struct{ *os.File }

func newSocket(f *os.File) socket {
	s := socket{f}
	_ = s.control(func(fd int) error { return unix.SetNonblock(fd, false) }) // cannot fail on an open socket
	return s
}

func socketPair() (ours socket, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return socket{}, nil, os.NewSyscallError("socketpair", err)
	}
	return socket{os.NewFile(uintptr(fds[0]), "model")}, os.NewFile(uintptr(fds[1]), "qemu"), nil
}

func (s socket) control(f func(fd int) error) error {
	raw, err := s.SyscallConn()
	if err != nil || raw.Control(func(fd uintptr) { err = f(int(fd)) }) != nil {
		return os.ErrClosed
	}
	return err
}

// receive fills head and returns the descriptors that came with it.
func (s socket) receive(head []byte) (fds []int, err error) {
	var (
		oob     [128]byte
		n, oobn int
	)
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = s.control(func(fd int) (err error) {
			n, oobn, _, _, err = unix.Recvmsg(fd, head, oob[:], unix.MSG_CMSG_CLOEXEC)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	if control, _ := unix.ParseSocketControlMessage(oob[:oobn]); len(control) > 0 {
		fds, _ = unix.ParseUnixRights(&control[0]) // no other kind is sent
	}
	if _, err = io.ReadFull(s, head[n:]); err != nil {
		closeAll(fds)
		return nil, err
	}
	return fds, nil
}

// shutdown wakes whoever is blocked on either end.
func (s socket) shutdown() {
	_ = s.control(func(fd int) error { return unix.Shutdown(fd, unix.SHUT_RDWR) }) // fails if it is down already
}

func (s socket) close() {
	s.shutdown()
	_ = s.Close() // nothing is buffered
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd) // the descriptor is gone either way
	}
}

func signal(eventfd int) {
	_, _ = unix.Write(eventfd, le.AppendUint64(nil, 1)) // fails only if it is signalled already
}

func mapShared(fd int, offset, size uint64) ([]byte, error) {
	if size > math.MaxInt {
		return nil, fmt.Errorf("%d bytes of guest memory do not fit the address space", size)
	}
	data, err := unix.Mmap(fd, int64(offset), int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return data, os.NewSyscallError("mmap guest memory", err)
}

func unmap(data []byte) {
	_ = unix.Munmap(data) // cannot fail on what mapShared returned
}
