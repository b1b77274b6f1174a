// Package dma moves bytes as a device does, and shows that to the race detector.
//
// The detector reports two accesses that nothing orders. A simulated device is ordered with everybody by its lock, so
// its real accesses would show nothing. They are therefore hidden, and a [Claim] stands in for them: a goroutine that
// starts at the post, tells the detector of the access, and is joined at the completion. Whatever the program does to
// the buffer between those two is unordered with that goroutine, however early or late the bytes really move.
package dma

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"
)

// A List is the buffers of one request.
type List [][]byte

// Len returns the number of bytes in all buffers.
func (l List) Len() (n int) {
	for _, b := range l {
		n += len(b)
	}
	return n
}

// Read fills p from the bytes that start at offset, which must exist.
func (l List) Read(p []byte, offset int) {
	for _, b := range l {
		skip := min(offset, len(b))
		offset -= skip
		p = p[Copy(p, b[skip:]):]
	}
}

// Write puts p at offset, where there must be room.
func (l List) Write(p []byte, offset int) {
	for _, b := range l {
		skip := min(offset, len(b))
		offset -= skip
		p = p[Copy(b[skip:], p):]
	}
}

// Clone returns the bytes as they are now, in one buffer.
func (l List) Clone() List {
	p := make([]byte, l.Len())
	l.Read(p, 0)
	return List{p}
}

// Overlaps reports whether the two lists share a byte.
func (l List) Overlaps(other List) bool {
	for _, a := range l {
		for _, b := range other {
			if spanOf(a).overlaps(spanOf(b)) {
				return true
			}
		}
	}
	return false
}

// An Engine keeps the claims of one fabric. Its methods must not run concurrently.
type Engine struct {
	// HideTargets keeps remote writes and atomics from the race detector at their target.
	HideTargets bool

	blocks map[uintptr][]holding
}

const wordSize = 8

// Land carries out a remote write. Its last aligned word comes last and atomically, so that the target can watch it.
func (e *Engine) Land(target []byte, data List) {
	body := len(target)
	switch end := spanOf(target).end; {
	case Watched && e.HideTargets:
	case body >= wordSize && end%wordSize == 0:
		body -= wordSize
	case body >= wordSize/2 && end%(wordSize/2) == 0:
		body -= wordSize / 2
	}
	if Watched && !e.HideTargets {
		e.SettleAll(target)
		showWrite(target[:body])
	}
	data.Read(target[:body], 0)
	publish(target[max(len(target)-wordSize, 0):])

	var last [wordSize]byte
	switch tail := target[body:]; len(tail) {
	case wordSize:
		data.Read(last[:], body)
		atomic.StoreUint64((*uint64)(unsafe.Pointer(&tail[0])), binary.NativeEndian.Uint64(last[:]))
	case wordSize / 2:
		data.Read(last[:len(tail)], body)
		atomic.StoreUint32((*uint32)(unsafe.Pointer(&tail[0])), binary.NativeEndian.Uint32(last[:]))
	}
}

// Update carries out a remote atomic on eight bytes, and returns what they held.
func (e *Engine) Update(target []byte, change func(old uint64) uint64) uint64 {
	if Watched && e.HideTargets || spanOf(target).start%wordSize != 0 {
		var word [wordSize]byte
		Observe(target)
		Copy(word[:], target)
		old := binary.NativeEndian.Uint64(word[:])
		binary.NativeEndian.PutUint64(word[:], change(old))
		publish(target)
		Copy(target, word[:])
		return old
	}
	e.SettleAll(target)
	for word := (*uint64)(unsafe.Pointer(&target[0])); ; {
		if old := atomic.LoadUint64(word); atomic.CompareAndSwapUint64(word, old, change(old)) {
			return old
		}
	}
}

// Address returns where a buffer starts.
func Address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// At returns memory that is not Go's.
func At(addr uintptr, length int) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&addr)), length)
}
