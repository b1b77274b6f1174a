package pretend

// #include <rdma/rdma_user_ioctl_cmds.h>
// #include <rdma/ib_user_ioctl_cmds.h>
// static void *pointer(__u64 address) { return (void *)address; }
import "C"

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Call is a command being served.
type Call struct {
	Verb Verb

	// Object is what the command creates, changes or destroys, if anything.
	Object *Object

	// In and Out are the driver's payloads. Out starts as zeros.
	In, Out []byte

	// ObjectID and MethodID name the method, for a driver to recognise its own.
	ObjectID, MethodID uint16

	context *Context
	attrs   []C.struct_ib_uverbs_attr
}

// Memory returns the bytes at an address that a library gave, as a device would
// reach them.
func Memory(address uint64, size int) []byte {
	if size == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(C.pointer(C.__u64(address))), size)
}

// Decode reads a kernel structure from b. Fields that b is too short for are zero.
func Decode[T any](b []byte) (v T) {
	copy(bytesOf(&v), b)
	return v
}

// Encode writes as much of a kernel structure as fits into b.
func Encode[T any](b []byte, v T) { copy(b, bytesOf(&v)) }

func bytesOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }

func (c *Call) attr(id uint16) *C.struct_ib_uverbs_attr {
	for i := range c.attrs {
		if uint16(c.attrs[i].attr_id) == id {
			return &c.attrs[i]
		}
	}
	return nil
}

// Input returns the bytes of an attribute, or nil if the command lacks it.
func (c *Call) Input(id uint16) []byte {
	switch a := c.attr(id); {
	case a == nil:
		return nil
	case int(a.len) <= len(a.anon0):
		return a.anon0[:a.len]
	default:
		return Memory(c.Word(id), int(a.len))
	}
}

// Output clears and returns the buffer of an attribute, or nil if the command
// lacks it.
func (c *Call) Output(id uint16) []byte {
	a := c.attr(id)
	if a == nil {
		return nil
	}
	a.flags |= C.UVERBS_ATTR_F_VALID_OUTPUT
	out := Memory(c.Word(id), int(a.len))
	clear(out)
	return out
}

// Word returns a constant or a handle, or zero if the command lacks it.
func (c *Call) Word(id uint16) uint64 {
	if a := c.attr(id); a != nil {
		return binary.NativeEndian.Uint64(a.anon0[:])
	}
	return 0
}

// SetWord returns a new handle or descriptor to the library.
func (c *Call) SetWord(id uint16, value uint64) {
	if a := c.attr(id); a != nil {
		binary.NativeEndian.PutUint64(a.anon0[:], value)
	}
}

func (c *Context) ioctl(request unsafe.Pointer) unix.Errno {
	c.mu.Lock()
	defer c.mu.Unlock()
	header := (*C.struct_ib_uverbs_ioctl_hdr)(request)
	call := &Call{
		ObjectID: uint16(header.object_id),
		MethodID: uint16(header.method_id),
		context:  c,
	}
	if header.num_attrs > 0 { // Otherwise the pointer would be past the request's end, which the collector forbids.
		call.attrs = unsafe.Slice((*C.struct_ib_uverbs_attr)(unsafe.Add(request, unsafe.Sizeof(*header))),
			header.num_attrs)
	}
	err := call.serve()
	if err == nil {
		err = c.Driver.Serve(call)
	}
	if err != nil {
		return c.kernel.errno(fmt.Errorf("%s: %w", call.Verb, err))
	}
	c.Log = append(c.Log, Record{call.Verb, call.Object, bytes.Clone(call.In)})
	return 0
}
