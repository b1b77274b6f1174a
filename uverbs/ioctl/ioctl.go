// Package ioctl encodes RDMA_VERBS_IOCTL, the one system call behind every
// verbs command. It is for programs that speak to a driver themselves; all
// others use package uverbs.
//
// A [Command] names a method of an object and lists its attributes.
// [Command.Encode] lays it out on the heap together with a copy of every
// buffer. The kernel therefore never gets an address on a goroutine's stack,
// which could move before the kernel writes to it.
package ioctl

import (
	"encoding/binary"
	"fmt"
	"math"
	"unsafe"

	"github.com/goverbs/goverbs/internal/sys/abi"
)

// Number is the request number to pass to ioctl(2).
const Number = uintptr(abi.VerbsIoctl)

// The identifiers of a command, as the kernel's headers number them.
type (
	// A DriverID names the kernel driver of a device.
	DriverID uint32
	// An ObjectID names a kind of object.
	ObjectID uint16
	// A MethodID names a method of one kind of object.
	MethodID uint16
	// An AttrID names an attribute of one method.
	AttrID uint16
)

const (
	headerSize = int(unsafe.Sizeof(abi.IoctlHdr{}))
	attrSize   = int(unsafe.Sizeof(abi.Attr{}))
	wordSize   = 8

	// The kernel refuses a header and attributes that exceed a page.
	maxAttrs = (4096 - headerSize) / attrSize
)

// An Attr is an argument or a result of a command. Unless it is made
// [Attr.Optional], a kernel that does not know it refuses the command.
type Attr struct {
	id       AttrID
	optional bool
	length   int
	word     uint64
	in, out  []byte
	created  *uint64
}

// In passes bytes to the kernel.
func In(id AttrID, data []byte) Attr {
	if len(data) > wordSize {
		return Attr{id: id, length: len(data), in: data}
	}
	// The kernel takes short input from where the pointer would be.
	var word [wordSize]byte
	copy(word[:], data)
	return Attr{id: id, length: len(data), word: binary.NativeEndian.Uint64(word[:])}
}

// Out lets the kernel fill buf. Bytes that it does not write keep their value.
func Out(id AttrID, buf []byte) Attr { return Attr{id: id, length: len(buf), in: buf, out: buf} }

// Const passes a constant, an enumeration or a set of flags.
func Const(id AttrID, value uint64) Attr { return Attr{id: id, length: wordSize, word: value} }

// Object passes the handle or the file descriptor of an existing object.
func Object(id AttrID, handle uint64) Attr { return Attr{id: id, word: handle} }

// NewObject receives the handle or the file descriptor of the object that the
// command creates.
func NewObject(id AttrID, handle *uint64) Attr { return Attr{id: id, created: handle} }

// Optional returns an attribute that a kernel ignores if it does not know it.
func (a Attr) Optional() Attr {
	a.optional = true
	return a
}

// A Command is one call of a method.
type Command struct {
	Driver DriverID // must be the device's, also for generic methods
	Object ObjectID
	Method MethodID
	Attrs  []Attr
}

// A Request is an encoded command. It can be sent any number of times, by one
// goroutine at a time.
type Request struct {
	attrs []Attr
	bytes []byte
}

// Encode lays the command out. It fails if a buffer or the list of attributes
// is too long for the format.
func (c Command) Encode() (*Request, error) {
	if len(c.Attrs) > maxAttrs {
		return nil, fmt.Errorf("ioctl: a command has %d attributes, and the limit is %d", len(c.Attrs), maxAttrs)
	}
	length := headerSize + attrSize*len(c.Attrs)
	size := length
	for _, a := range c.Attrs {
		if a.length > math.MaxUint16 {
			return nil, fmt.Errorf("ioctl: attribute %#x has %d bytes, and the limit is %d", a.id, a.length,
				math.MaxUint16)
		}
		size += padded(len(a.in))
	}
	r := &Request{attrs: c.Attrs, bytes: alignedBytes(size)}
	*r.header() = abi.IoctlHdr{
		Length:   uint16(length),
		ObjectID: uint16(c.Object),
		MethodID: uint16(c.Method),
		NumAttrs: uint16(len(c.Attrs)),
		DriverID: uint32(c.Driver),
	}
	r.each(func(a Attr, wire *abi.Attr, buf []byte) {
		wire.AttrID, wire.Len, wire.Data = uint16(a.id), uint16(a.length), a.word
		if !a.optional {
			wire.Flags = uint16(abi.AttrFlagMandatory)
		}
		if copy(buf, a.in) > 0 {
			wire.Data = addressOf(buf)
		}
	})
	return r, nil
}

// Bytes returns the request. The address of its first byte is the argument of
// ioctl(2).
func (r *Request) Bytes() []byte { return r.bytes }

// Decode copies the kernel's results to where [Out] and [NewObject] asked for
// them. Call it after the system call has succeeded.
func (r *Request) Decode() {
	r.each(func(a Attr, wire *abi.Attr, buf []byte) {
		copy(a.out, buf)
		if a.created != nil {
			*a.created = wire.Data
		}
	})
}

// each visits every attribute with its encoded form and the copy of its buffer.
func (r *Request) each(visit func(a Attr, wire *abi.Attr, buf []byte)) {
	next := headerSize + attrSize*len(r.attrs)
	for i, a := range r.attrs {
		visit(a, r.attr(i), r.bytes[next:next+len(a.in)])
		next += padded(len(a.in))
	}
}

func padded(n int) int { return (n + wordSize - 1) &^ (wordSize - 1) }
