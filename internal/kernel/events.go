package kernel

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/goverbs/goverbs/internal/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// A channel is a file of events. Reading it holds no thread, and closing it
// wakes the reader. One goroutine reads it.
type channel struct {
	file   *os.File
	conn   syscall.RawConn
	fd     int
	closed atomic.Bool

	// The state of one read lives here, so that none allocates.
	attempt func(fd uintptr) (done bool)
	buf     [16]byte
	size    int
	err     error
}

func newChannel(fd int, name string) (*channel, error) {
	file, err := pollable(fd, name)
	if err != nil {
		return nil, err
	}
	c := &channel{file: file, fd: fd}
	c.attempt = c.read
	if c.conn, err = file.SyscallConn(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return c, nil
}

// Close closes the file.
func (c *channel) Close() error {
	c.closed.Store(true)
	return c.file.Close()
}

// next fills event with the next one. A read returns a single event.
func (c *channel) next(event []byte) error {
	c.size = len(event)
	if err := c.conn.Read(c.attempt); err != nil {
		if c.closed.Load() {
			return os.ErrClosed
		}
		return err
	}
	copy(event, c.buf[:])
	return c.err
}

func (c *channel) read(fd uintptr) (done bool) {
	var n int
	n, done, c.err = readNow(fd, c.buf[:c.size])
	if done && c.err == nil && n != c.size {
		c.err = fmt.Errorf("an event has %d bytes in place of %d", n, c.size)
	}
	return done
}

// An AsyncChannel carries the asynchronous events of a device and its objects.
type AsyncChannel struct{ *channel }

// An AsyncEvent is about the object with the cookie Element, or for a port's
// event about the port of that number.
type AsyncEvent = abi.AsyncEventDesc

// OpenAsyncChannel opens the context's event file. Only objects that are
// created afterwards report to it.
func (c *Context) OpenAsyncChannel() (*AsyncChannel, error) {
	var fd uint64
	if err := c.Invoke(abi.ObjectAsyncEvent, abi.MethodAsyncEventAlloc, ioctl.NewObject(abi.AttrAsyncEventAllocFDHandle, &fd)); err != nil {
		return nil, err
	}
	ch, err := newChannel(int(fd), "async events")
	if err != nil {
		return nil, err
	}
	return &AsyncChannel{ch}, nil
}

// Next waits for an event.
func (c *AsyncChannel) Next() (AsyncEvent, error) {
	var event AsyncEvent
	err := c.next(Bytes(&event))
	return event, err
}
