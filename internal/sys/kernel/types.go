package kernel

import (
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// A Handle names an object within one context. The kernel reuses it at once.
type Handle uint32

// NoHandle stands where a command has no such object.
const NoHandle = ^Handle(0)

// A Cookie comes back in an object's events.
type Cookie uint64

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
