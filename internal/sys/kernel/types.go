package kernel

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// A Handle names an object within one context. The kernel reuses it at once.
type Handle uint32

// NoHandle stands where a command has no such object.
const NoHandle = ^Handle(0)

// A reference is what every object of the kernel has: its context and its handle.
type reference struct {
	context *Context
	handle  Handle
}

// Handle returns the kernel's name for the object.
func (r reference) Handle() Handle { return r.handle }

// destroy calls a destroy method, whose first attribute is the handle.
func (r reference) destroy(kind ioctl.ObjectID, method ioctl.MethodID, attr ioctl.AttrID, more ...ioctl.Attr) error {
	return r.context.Invoke(kind, method, append([]ioctl.Attr{object(attr, r.handle)}, more...)...)
}

// handleOf returns the handle of an object that embeds one of this package's, or NoHandle for nil.
func handleOf(o driver.Object) Handle {
	if o, ok := o.(interface{ Handle() Handle }); ok {
		return o.Handle()
	}
	return NoHandle
}

// A Payload is a driver's part of a command. The command copies In before it
// runs and fills Out afterwards, so both may lie on the stack.
type Payload struct {
	In, Out []byte
	Attrs   []ioctl.Attr
}

func (p Payload) after(attrs ...ioctl.Attr) []ioctl.Attr {
	if len(p.In) > 0 {
		attrs = append(attrs, ioctl.In(abi.AttrUHWIn, p.In))
	}
	if len(p.Out) > 0 {
		attrs = append(attrs, ioctl.Out(abi.AttrUHWOut, p.Out))
	}
	return append(attrs, p.Attrs...)
}
