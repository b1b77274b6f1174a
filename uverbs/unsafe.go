package uverbs

import (
	"unsafe"

	"github.com/goverbs/goverbs/internal/driver"
)

// rawCompletions lets a provider fill the caller's slice. A Completion is its
// one field, so the two types have the same layout.
func rawCompletions(cs []Completion) []driver.Completion {
	return lendAs[driver.Completion](cs)
}

// lendAs hides s from escape analysis, which assumes that a method of an
// interface keeps its arguments and so would move every caller's buffer to the
// heap. The result is a real pointer again before any call, so it follows a
// stack that moves. It may only be passed to a provider, which keeps nothing.
//
//go:nocheckptr
func lendAs[To, From any](s []From) []To {
	header := struct {
		address  uintptr
		len, cap int
	}{uintptr(unsafe.Pointer(unsafe.SliceData(s))), len(s), len(s)}
	return *(*[]To)(unsafe.Pointer(&header))
}

// addressOf returns the address of memory that a registration is about to keep. Passing it
// to a provider beside the address has moved it to the heap, where it stays in place.
func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }
