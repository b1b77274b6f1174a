package uverbs

import (
	"unsafe"

	"github.com/goverbs/goverbs/internal/driver"
)

// rawCompletions lets a provider fill the caller's slice. A Completion is its
// one field, so the two types have the same layout.
func rawCompletions(cs []Completion) []driver.Completion {
	return lend(unsafe.Slice((*driver.Completion)(unsafe.Pointer(unsafe.SliceData(cs))), len(cs)))
}

// lend hides s from escape analysis, which assumes that a method of an
// interface keeps its arguments and so would move every caller's buffer to the
// heap. The result is a real pointer again before any call, so it follows a
// stack that moves. It may only be passed to a provider, which keeps nothing.
//
//go:nocheckptr
func lend[T any](s []T) []T {
	address := uintptr(unsafe.Pointer(unsafe.SliceData(s)))
	return unsafe.Slice(*(**T)(unsafe.Pointer(&address)), len(s))
}

// A localList is a slice without its capacity. That one word less lets all the
// arguments of a read travel in registers.
type localList struct {
	first *Local
	count int
}

func listOf(bufs []Local) localList { return localList{unsafe.SliceData(bufs), len(bufs)} }

func (l localList) slice() []Local { return unsafe.Slice(l.first, l.count) }
