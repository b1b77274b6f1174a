//go:build amd64 || arm64

package mrcache

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The part of userfaultfd(2) that is needed here.
const (
	uffdUserModeOnly = 1 // what makes it unprivileged
	uffdAPIVersion   = 0xaa

	uffdioAPI          = 0xc018aa3f
	uffdioRegister     = 0xc020aa00
	uffdioUnregister   = 0x8010aa01
	uffdioWriteProtect = 0xc018aa06

	uffdFeatureWriteProtect = 1 << 0
	uffdFeatureRemap        = 1 << 2
	uffdFeatureRemove       = 1 << 3
	uffdFeatureUnmap        = 1 << 6

	// No page is ever protected, so this mode raises no faults. The "missing"
	// mode would make the registration of untouched pages fail.
	uffdModeWriteProtect = 1 << 1

	uffdEventRemap  = 0x14
	uffdEventRemove = 0x15
	uffdEventUnmap  = 0x16
)

type uffdMessage struct {
	event uint8
	_     [7]byte
	arg   [3]uintptr
}

// uffd is a userfaultfd that reports changes to the address space.
type uffd struct {
	file *os.File
	fd   uintptr
}

func openUffd() (*uffd, error) {
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|unix.O_NONBLOCK|uffdUserModeOnly, 0, 0)
	switch errno {
	case 0:
	case unix.EPERM, unix.EACCES:
		return nil, fmt.Errorf("userfaultfd is forbidden here, as by Docker's default seccomp profile (%w): "+
			"allow that system call, or invalidate by hand", errno)
	case unix.ENOSYS:
		return nil, fmt.Errorf("userfaultfd is missing from this kernel or hidden by a sandbox (%w): invalidate by "+
			"hand", errno)
	default:
		return nil, fmt.Errorf("userfaultfd: %w", errno)
	}
	u := &uffd{fd: fd}
	if err := u.handshake(); err != nil {
		return nil, errors.Join(err, unix.Close(int(fd)))
	}
	u.file = os.NewFile(fd, "userfaultfd") // only now can it be polled
	return u, nil
}

func (u *uffd) handshake() error {
	api := [4]uint64{uffdAPIVersion, uffdFeatureRemap | uffdFeatureRemove | uffdFeatureUnmap}
	if err := u.ioctl(uffdioAPI, &api); err != nil {
		return fmt.Errorf("userfaultfd: ask for unmap events: %w", err)
	}
	if offered := api[1]; offered&uffdFeatureWriteProtect == 0 {
		return fmt.Errorf("this kernel's userfaultfd has no write-protect mode (%w): invalidate by hand",
			errors.ErrUnsupported)
	}
	return nil
}

// ioctl makes a request whose argument, like all that are used here, is at most four words.
func (u *uffd) ioctl(request uintptr, arg *[4]uint64) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, u.fd, request, uintptr(unsafe.Pointer(arg))); errno != 0 {
		return errno
	}
	return nil
}

func (u *uffd) register(s span) error {
	err := u.ioctl(uffdioRegister, &[4]uint64{uint64(s.start), uint64(s.len()), uffdModeWriteProtect})
	switch {
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.EPERM):
		return fmt.Errorf("it is unmapped, a mapping of a file or device, or part of a huge page (%w)", err)
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("another userfaultfd has it (%w)", err)
	case errors.Is(err, unix.ENOMEM):
		return fmt.Errorf("the process has too many mappings; raise vm.max_map_count (%w)", err)
	}
	return err
}

// unregister ignores failure: it means that the memory is gone, or at worst
// that events arrive which nobody wants.
func (u *uffd) unregister(s span) {
	_ = u.ioctl(uffdioUnregister, &[4]uint64{uint64(s.start), uint64(s.len())})
}

// changing reports whether some thread is in the middle of a change to
// registered memory. The kernel raises that state before it frees the
// addresses, and checks it before it looks at this request's (nil) argument.
func (u *uffd) changing() bool {
	_, _, errno := unix.RawSyscall(unix.SYS_IOCTL, u.fd, uffdioWriteProtect, 0)
	return errno == unix.EAGAIN
}

func (u *uffd) readable() bool {
	fds := [1]unix.PollFd{{Fd: int32(u.fd), Events: unix.POLLIN}}
	n, err := unix.Poll(fds[:], 0)
	return n > 0 || err != nil // in doubt, let a read decide
}

// read takes the next change, which lets the thread that made it go on.
func (u *uffd) read() (change, bool) {
	for {
		var m uffdMessage
		_, _, errno := unix.Syscall(unix.SYS_READ, u.fd, uintptr(unsafe.Pointer(&m)), unsafe.Sizeof(m))
		switch {
		case errno == unix.EINTR:
		case errno != 0:
			return change{}, false
		case m.event == uffdEventUnmap:
			return change{kind: EventUnmapped, span: span{m.arg[0], m.arg[1]}}, true
		case m.event == uffdEventRemove:
			return change{kind: EventDiscarded, span: span{m.arg[0], m.arg[1]}}, true
		case m.event == uffdEventRemap:
			return change{kind: EventMoved, span: span{m.arg[0], m.arg[0] + m.arg[2]}, movedTo: m.arg[1]}, true
		}
	}
}

// serve calls drain whenever there may be something to read, until close.
func (u *uffd) serve(drain func()) {
	if conn, err := u.file.SyscallConn(); err == nil {
		_ = conn.Read(func(uintptr) bool { drain(); return false })
	}
}

// close waits for a drain that serve has begun, and ends every registration.
func (u *uffd) close() error { return u.file.Close() }

func yieldCPU() { _, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
