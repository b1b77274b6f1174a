package siw

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// This file holds all of the package's unsafe code.

// A ring is a power of two of entries that the kernel shares.
type ring[T any] []T

func (r ring[T]) at(n uint64) *T { return &r[n&uint64(len(r)-1)] }

// mapRing maps a ring that must hold depth entries, and spare more behind it. It reports a failure in m.Err.
func mapRing[T any](m *queue.Mappings, what string, key uint64, entries uint32, depth, spare int) []T {
	if int(entries) < depth || int(entries) != queue.PowerOfTwo(int(entries)) {
		m.Err = fmt.Errorf("the kernel gave the %s %d entries, for a depth of %d", what, entries, depth)
	}
	return queue.Map[T](m, what, key, 0, entries+uint32(spare), kernel.Readable|kernel.Writable)
}

// A header is the four bytes of an entry that start with its flags. Whoever sets the valid flag hands the entry over,
// and the other side gives it back by clearing the flags.
type header uint32

func wqeHeader(flags uint16, buffers int, opcode uint8) header {
	return header(flags|abi.SiwWQEValid) | header(buffers)<<16 | header(opcode)<<24
}

func (h header) publish(flags *uint16) {
	atomic.StoreUint32((*uint32)(unsafe.Pointer(flags)), uint32(h))
}

func wqeValid(e *abi.SiwSQE) bool {
	return atomic.LoadUint32((*uint32)(unsafe.Pointer(&e.Flags)))&abi.SiwWQEValid != 0
}

func cqeValid(e *abi.SiwCQE) bool {
	return atomic.LoadUint32((*uint32)(unsafe.Pointer(&e.Flags)))&abi.SiwWQEValid != 0
}

func freeCQE(e *abi.SiwCQE) { atomic.StoreUint32((*uint32)(unsafe.Pointer(&e.Flags)), 0) }

// armingWord returns the word that follows a CQ's entries.
func armingWord(behind *abi.SiwCQE) *uint32 { return &(*abi.SiwCQCtrl)(unsafe.Pointer(behind)).Flags }

// inlineSize is the room for inline data, which takes the place of all buffers but the first.
const inlineSize = (abi.SiwMaxSGE - 1) * int(unsafe.Sizeof(abi.SiwSGE{}))

func inlineRoom(e *abi.SiwSQE) []byte { return (*[inlineSize]byte)(unsafe.Pointer(&e.SGE[1]))[:] }

func putSGEs(to *[abi.SiwMaxSGE]abi.SiwSGE, bufs []driver.SGE) {
	for i, buf := range bufs {
		to[i] = abi.SiwSGE{Laddr: buf.Addr, Length: buf.Len, LKey: buf.Key}
	}
}
