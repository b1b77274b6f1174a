package ioctl

import (
	"unsafe"

	"github.com/goverbs/goverbs/internal/sys/abi"
)

// alignedBytes allocates size bytes, a multiple of the word size. It is never
// inlined, so its result is always on the heap, where nothing moves.
//
//go:noinline
func alignedBytes(size int) []byte {
	words := make([]uint64, size/wordSize)
	return unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), size)
}

func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(&b[0]))) }

func (r *Request) header() *abi.IoctlHdr { return (*abi.IoctlHdr)(unsafe.Pointer(&r.bytes[0])) }

func (r *Request) attr(i int) *abi.Attr {
	return (*abi.Attr)(unsafe.Pointer(&r.bytes[headerSize+attrSize*i]))
}
