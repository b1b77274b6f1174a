package kernel

import (
	"fmt"
	"os"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// A channel is a file of events. Reading it holds no thread, and closing it
// wakes the reader. One goroutine reads it.
type channel struct {
	file *os.File
	fd   int
	buf  [16]byte
}

func newChannel(fd int, name string) (channel, error) {
	file, err := pollable(fd, name)
	return channel{file: file, fd: fd}, err
}

// Close closes the file.
func (c *channel) Close() error { return c.file.Close() }

// next fills event with the next one. A read returns a single event.
func (c *channel) next(event []byte) error {
	n, err := c.file.Read(c.buf[:len(event)])
	if err == nil && n != len(event) {
		err = fmt.Errorf("an event has %d bytes in place of %d", n, len(event))
	}
	copy(event, c.buf[:])
	return err
}

// An asyncChannel carries the asynchronous events of a device and its objects.
type asyncChannel struct{ channel }

// OpenAsyncChannel opens the context's event file. Only objects that are
// created afterwards report to it.
func (d *Device) OpenAsyncChannel() (driver.AsyncChannel, error) {
	var fd uint64
	file := ioctl.NewObject(abi.AttrAsyncEventAllocFDHandle, &fd)
	if err := d.Kernel.Invoke(abi.ObjectAsyncEvent, abi.MethodAsyncEventAlloc, file); err != nil {
		return nil, err
	}
	ch, err := newChannel(int(fd), "async events")
	if err != nil {
		return nil, err
	}
	return &asyncChannel{ch}, nil
}

func (c *asyncChannel) Next() (driver.AsyncEvent, error) {
	var event abi.AsyncEventDesc
	err := c.next(Bytes(&event))
	return driver.AsyncEvent{Type: driver.EventType(event.EventType), Element: event.Element}, err
}
