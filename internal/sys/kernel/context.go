package kernel

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// A Context is an open device. Its methods are safe for concurrent use, but
// none may overlap or follow Close.
type Context struct {
	file   File
	driver ioctl.DriverID
	node   driver.Node
}

// Open opens a device file. The first command must be [Context.GetContext].
func Open(n driver.Node) (*Context, error) {
	file, err := Current().Open(n)
	if err != nil {
		return nil, err
	}
	return &Context{file: file, driver: ioctl.DriverID(n.Driver), node: n}, nil
}

// Close closes the file. The kernel's context lives on while any of its
// mappings does.
func (c *Context) Close() error { return c.file.Close() }

// Mmap maps device memory at an offset that the driver handed out.
func (c *Context) Mmap(offset uint64, size int, prot Protection) ([]byte, error) {
	return c.file.Mmap(int64(offset), size, prot)
}

// Invoke calls any method, such as one of a driver's own.
func (c *Context) Invoke(object ioctl.ObjectID, method ioctl.MethodID, attrs ...ioctl.Attr) error {
	request, err := ioctl.Command{Driver: c.driver, Object: object, Method: method, Attrs: attrs}.Encode()
	if err != nil {
		return err
	}
	if err := c.file.Ioctl(request.Bytes()); err != nil {
		return err
	}
	request.Decode()
	return nil
}

// A writeCommand is a command of the old write(2) interface.
type writeCommand uint32

const extended writeCommand = abi.CmdFlagExtended

func writeAttrs(command writeCommand, in, out []byte, p Payload) []ioctl.Attr {
	attrs := []ioctl.Attr{
		ioctl.Const(abi.AttrWriteCmd, uint64(command)),
		ioctl.In(abi.AttrCoreIn, in),
	}
	if len(out) > 0 {
		attrs = append(attrs, ioctl.Out(abi.AttrCoreOut, out))
	}
	return p.after(attrs...)
}

// write sends a command that has no native method. The response field of its
// input stays zero.
func (c *Context) write(command writeCommand, in, out []byte, p Payload) error {
	return c.Invoke(abi.ObjectDevice, abi.MethodInvokeWrite, writeAttrs(command, in, out, p)...)
}

// A Prepared command is encoded once and sent without allocating, by one
// goroutine at a time.
type Prepared struct {
	send    func(request []byte) error
	request []byte
}

// Send sends the command.
func (p Prepared) Send() error { return p.send(p.request) }

// A Duration says how long a command may keep its thread in the kernel.
type Duration bool

const (
	// Brief commands return too soon to hold up the garbage collector, so Go's scheduler is not told of them.
	Brief Duration = true

	// MayBlock commands can sleep or work for long, as a doorbell does that sends packets.
	MayBlock Duration = false
)

func (c *Context) prepare(command writeCommand, in, out []byte, takes Duration) (Prepared, error) {
	request, err := ioctl.Command{
		Driver: c.driver, Object: abi.ObjectDevice, Method: abi.MethodInvokeWrite,
		Attrs: writeAttrs(command, in, out, Payload{}),
	}.Encode()
	if err != nil {
		return Prepared{}, err
	}
	if f, ok := c.file.(interface{ ioctlNow(request []byte) error }); ok && takes == Brief {
		return Prepared{f.ioctlNow, request.Bytes()}, nil
	}
	return Prepared{c.file.Ioctl, request.Bytes()}, nil
}

// ContextInfo is the answer to GetContext.
type ContextInfo struct {
	CompletionVectors int
}

// GetContext creates the kernel's context.
func (c *Context) GetContext(p Payload) (ContextInfo, error) {
	var vectors uint32
	var support uint64
	err := c.Invoke(abi.ObjectDevice, abi.MethodGetContext, p.after(
		out(abi.AttrGetContextNumCompVectors, &vectors),
		out(abi.AttrGetContextCoreSupport, &support))...)
	return ContextInfo{CompletionVectors: int(vectors)}, err
}

func in[T any](attr ioctl.AttrID, value T) ioctl.Attr { return ioctl.In(attr, Bytes(&value)) }

func out[T any](attr ioctl.AttrID, p *T) ioctl.Attr { return ioctl.Out(attr, Bytes(p)) }

func object(attr ioctl.AttrID, h Handle) ioctl.Attr { return ioctl.Object(attr, uint64(h)) }

// withObject appends an attribute for o, unless that is nil.
func withObject(attrs []ioctl.Attr, attr ioctl.AttrID, o driver.Object) []ioctl.Attr {
	if o == nil {
		return attrs
	}
	return append(attrs, object(attr, handleOf(o)))
}

func bit(b bool) uint8 {
	if b {
		return 1
	}
	return 0
}
