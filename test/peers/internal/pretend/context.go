package pretend

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

// The device's file is sparse. Offsets below firstOffset are left to drivers
// that encode a command in them.
const (
	fileSize    = 1 << 40
	firstOffset = 1 << 32
)

// A Context is one open file of the device.
type Context struct {
	Device Device
	Driver Driver

	// Log holds every command that succeeded.
	Log []Record

	kernel *Kernel
	fd     int
	stat   unix.Stat_t

	mu      sync.Mutex
	objects []*Object // by handle, which is never reused
	counts  map[Verb]uint32
	next    int64
	views   [][]byte
	fds     []int
	pipes   map[uint64]int // the kernel's end of each event file, by the library's
}

// A Record is what a command carried for the driver.
type Record struct {
	Verb   Verb
	Object *Object
	In     []byte
}

// An Object is something that a command created.
type Object struct {
	Verb   Verb // that created it
	Handle uint32

	// Number is the device's name for it, or its key. The n-th object of a
	// kind has the same number in every context.
	Number uint32

	Destroyed bool
	Depth     uint32 // of a CQ or SRQ, as in the command
	SGEs      uint32 // of an SRQ
	Memory    []byte // of an MR
	IOVA      uint64 // likewise
	QP        QP

	cookie, channel uint64 // of a CQ
	events          uint32
}

// QP is the shared part of the commands on a queue pair.
type QP struct {
	Type                 uint8 // enum ib_uverbs_qp_type
	State                uint8 // enum ib_qp_state
	SendDepth, RecvDepth uint32
	SendSGEs, RecvSGEs   uint32
	Inline               uint32
	MTU                  int // of the path, in bytes
	SendPSN, Peer        uint32

	SendCQ, RecvCQ, SRQ *Object // nil if it has none
}

// open returns a new context and a descriptor that its library closes.
func (k *Kernel) open() (*Context, int, error) {
	fd, err := unix.MemfdCreate("uverbs", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, 0, err
	}
	c := &Context{Device: k.device, kernel: k, fd: fd, next: firstOffset, counts: map[Verb]uint32{},
		pipes: map[uint64]int{}}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.contexts = append(k.contexts, c)
	if err := errors.Join(unix.Ftruncate(fd, fileSize), unix.Fstat(fd, &c.stat)); err != nil {
		return nil, 0, err
	}
	c.Driver = k.device.NewDriver(c)
	fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	return c, fd, err
}

// errno returns what a library is told of err.
func (k *Kernel) errno(err error) unix.Errno {
	var errno unix.Errno
	if err != nil && !errors.As(err, &errno) {
		k.tb.Errorf("pretend kernel: %v", err)
		return unix.EINVAL
	}
	return errno
}

// Map sets aside device memory. It returns the offset at which the library can
// map it, and the device's view of it.
func (c *Context) Map(size int) (offset uint64, view []byte, err error) {
	page := os.Getpagesize()
	at := c.next
	c.next += int64((size + page - 1) / page * page)
	view, err = c.View(at, size)
	return uint64(at), view, err
}

// View returns the device's view of what a library maps at offset.
func (c *Context) View(offset int64, size int) ([]byte, error) {
	view, err := unix.Mmap(c.fd, offset, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes of the device: %w", size, err)
	}
	c.views = append(c.views, view)
	return view, nil
}

// Objects returns all that verb has created, oldest first.
func (c *Context) Objects(verb Verb) []*Object {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.objects), func(o *Object) bool { return o.Verb != verb })
}

// Exclusively shows f the objects while no command runs.
func (c *Context) Exclusively(f func([]*Object)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f(c.objects)
}

// Newest returns the object that verb created last.
func (c *Context) Newest(verb Verb) *Object {
	objects := c.Objects(verb)
	return objects[len(objects)-1]
}

// firstNumbers keep the kinds apart, and fill every byte of a number so that
// one in the wrong order shows.
var firstNumbers = map[Verb]uint32{
	AllocPD: 0x1021, CreateAH: 0x2031, CreateCQ: 0x030415, CreateQP: 0x010207, CreateSRQ: 0x050619,
	RegisterMR: 0x1a2b3c4d, AllocMW: 0x5e6f7a8b,
}

func (c *Context) create(verb Verb) *Object {
	n := c.counts[verb]
	c.counts[verb]++
	if verb == RegisterMR || verb == AllocMW {
		n <<= 8 // the low byte of a key is its owner's
	}
	o := &Object{Verb: verb, Handle: uint32(len(c.objects)), Number: firstNumbers[verb] + n}
	c.objects = append(c.objects, o)
	return o
}

func (c *Context) find(handle uint64, verb Verb) (*Object, error) {
	if handle >= uint64(len(c.objects)) || c.objects[handle].Verb != verb || c.objects[handle].Destroyed {
		return nil, fmt.Errorf("handle %d is no live object of %s", handle, verb)
	}
	return c.objects[handle], nil
}

// Notify raises the event of a CQ that has a completion channel.
func (c *Context) Notify(cq *Object) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	cq.events++
	_, err := unix.Write(c.pipes[cq.channel], bytesOf(&cq.cookie))
	return err
}

// eventFile returns a descriptor that the library reads events from.
func (c *Context) eventFile() (uint64, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	c.pipes[uint64(ends[0])], c.fds = ends[1], append(c.fds, ends[1])
	return uint64(ends[0]), nil
}

func (c *Context) release() {
	for _, view := range c.views {
		assert.NoError(c.kernel.tb, unix.Munmap(view))
	}
	for _, fd := range append(c.fds, c.fd) {
		assert.NoError(c.kernel.tb, unix.Close(fd))
	}
}
