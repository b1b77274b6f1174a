package eventq

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// pollFD is an eventfd whose count is zero or one.
type pollFD int

func newPollFD() (*pollFD, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return new(pollFD(fd)), nil
}

// set cannot fail: the count is far from its limit, and nothing here sleeps.
func (p *pollFD) set(readable bool) {
	var count [8]byte
	if readable {
		binary.NativeEndian.PutUint64(count[:], 1)
		_, _ = unix.Write(int(*p), count[:])
	} else {
		_, _ = unix.Read(int(*p), count[:])
	}
}

func (p *pollFD) close() error { return unix.Close(int(*p)) }
