//go:build amd64 || arm64

package kernel

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// A completionChannel tells which armed CQ has a completion. A thread can sleep
// on it by itself. Go's poller sees it only through an epoll file, from which it
// can be taken out: otherwise each event would wake a second thread.
type completionChannel struct {
	fd     int
	kick   int // an eventfd that ends Sleep
	epoll  int
	poller *os.File // of epoll

	mu     sync.RWMutex // keeps the descriptors open
	closed bool
}

// OpenCompletionChannel opens a channel for any number of CQs. It is not yet watched.
func (d *Device) OpenCompletionChannel() (driver.CompletionChannel, error) {
	resp := abi.CreateCompChannelResp{FD: math.MaxUint32}
	err := d.Kernel.write(abi.CmdCreateCompChannel, Bytes(&abi.CreateCompChannel{}), Bytes(&resp), Payload{})
	if err != nil {
		return nil, err
	}
	// The descriptor comes in the body of a reply. A sandbox that passes commands on to its host's kernel, as gVisor
	// does, may leave the host's number there, and that must be neither used nor closed.
	if _, real := d.Kernel.file.(deviceFile); real && !isEventFile(int(int32(resp.FD))) {
		return nil, fmt.Errorf("the sandbox passes no completion channel on: %w", errors.ErrUnsupported)
	}
	ch := &completionChannel{fd: int(resp.FD), kick: -1}
	if err := ch.open(); err != nil {
		return nil, errors.Join(err, ch.closeDescriptors())
	}
	return ch, nil
}

// isEventFile reports whether a descriptor is one of those that the verbs layer makes for events.
func isEventFile(fd int) bool {
	if name, err := os.Readlink(fmt.Sprint("/proc/self/fd/", fd)); err == nil {
		return name == "anon_inode:[infinibandevent]"
	}
	var system unix.Statfs_t // Without /proc, the kind of file is all that shows.
	return unix.Fstatfs(fd, &system) == nil && system.Type == unix.ANON_INODE_FS_MAGIC
}

func (ch *completionChannel) descriptor() int { return ch.fd }

func (ch *completionChannel) open() (err error) {
	if err = unix.SetNonblock(ch.fd, true); err != nil {
		return err
	}
	if ch.kick, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return err
	}
	if ch.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return err
	}
	ch.poller, err = pollable(ch.epoll, "completion events")
	return err
}

// Serve calls ready whenever the channel is watched and may have new events,
// until it is closed. It holds no thread in between.
func (ch *completionChannel) Serve(ready func()) {
	if raw, err := ch.poller.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { ready(); return false }) // fails only once closed
	}
}

// use runs f unless the channel is closed.
func (ch *completionChannel) use(f func() error) error {
	ch.mu.RLock()
	defer ch.mu.RUnlock()
	if ch.closed {
		return os.ErrClosed
	}
	return f()
}

// Watch says whether events wake Serve. Calls must alternate. A change of the
// event mask would not do, since the kernel wakes this file's waiters without one.
func (ch *completionChannel) Watch(on bool) error {
	op := unix.EPOLL_CTL_DEL
	if on {
		op = unix.EPOLL_CTL_ADD
	}
	return ch.use(func() error { return unix.EpollCtl(ch.epoll, op, ch.fd, &unix.EpollEvent{Events: unix.EPOLLIN}) })
}

// Sleep blocks the thread until there is an event, a Kick or a signal, or for
// at most limit. It reports whether there is something to take.
//
// To Go's scheduler it is a spin: the goroutine keeps its processor, and is
// preempted by signal. An ordinary system call would have the runtime's monitor
// take the processor back again and again, at more cost than the sleep saves.
// The runtime's signal ends the ppoll, so a collection does not wait for it, and a test fails if that changes.
// With GODEBUG=asyncpreemptoff=1 there is no signal, and a collection waits for at most limit.
func (ch *completionChannel) Sleep(limit time.Duration) (ready bool) {
	fds := [...]unix.PollFd{{Fd: int32(ch.fd), Events: unix.POLLIN}, {Fd: int32(ch.kick), Events: unix.POLLIN}}
	timeout := unix.NsecToTimespec(int64(limit))
	_ = ch.use(func() (err error) { // whatever ends the sleep, the caller looks again
		_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL,
			uintptr(unsafe.Pointer(&fds)), uintptr(len(fds)), uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
		if fds[1].Revents != 0 {
			var count [8]byte
			_, _, err = readNow(uintptr(ch.kick), count[:])
		}
		return err
	})
	return fds[0].Revents != 0
}

// Kick ends the Sleep that is under way, or else the next.
func (ch *completionChannel) Kick() {
	_ = ch.use(func() error { // a counter that is full ends it too
		one := uint64(1)
		_, err := unix.Write(ch.kick, Bytes(&one))
		return err
	})
}

// Take returns the cookie of the next event's CQ, if there is one.
func (ch *completionChannel) Take() (cookie driver.Cookie, ok bool, err error) {
	var event abi.CompEventDesc
	err = ch.use(func() (err error) {
		_, ok, err = readNow(uintptr(ch.fd), Bytes(&event))
		return err
	})
	switch {
	case !ok && errors.Is(err, unix.EAGAIN):
		return 0, false, nil
	case err != nil:
		return 0, false, err
	}
	return driver.Cookie(event.CQHandle), true, nil
}

// Close ends Serve and Sleep.
func (ch *completionChannel) Close() error {
	ch.Kick()
	ch.mu.Lock()
	ch.closed = true
	ch.mu.Unlock()
	return ch.closeDescriptors()
}

func (ch *completionChannel) closeDescriptors() error {
	errs := []error{unix.Close(ch.fd)}
	if ch.kick >= 0 {
		errs = append(errs, unix.Close(ch.kick))
	}
	if ch.poller != nil {
		errs = append(errs, ch.poller.Close())
	}
	return errors.Join(errs...)
}
