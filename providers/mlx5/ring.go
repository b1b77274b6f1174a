package mlx5

import (
	"math/bits"
	"os"
	"unsafe"

	"github.com/goverbs/goverbs/internal/abi"
	"github.com/goverbs/goverbs/internal/kernel"
	"github.com/goverbs/goverbs/mmio"
)

// This file holds every cast of memory that is shared with the device.

// A work queue entry (WQE) is made of segments. A send ring is counted in
// blocks, of which a WQE takes one or more.
const (
	segmentSize = abi.Mlx5SendWQEDS
	blockSize   = abi.Mlx5SendWQEBb

	cqeSize           = uint32(unsafe.Sizeof(abi.Mlx5CQE64{}))
	addressVectorSize = uint32(unsafe.Sizeof(abi.Mlx5AV{}))
	inlineHeaderSize  = uint32(unsafe.Sizeof(abi.Mlx5WQEInlineSeg{}))
	umrControlSize    = uint32(unsafe.Sizeof(abi.Mlx5WQEUMRCtrlSeg{}))
	keyContextSize    = uint32(unsafe.Sizeof(abi.Mlx5MKeySeg{}))

	// frameHeaderOffset is where an Ethernet segment's copy of the frame starts.
	frameHeaderOffset = uint32(unsafe.Offsetof(abi.Mlx5WQEEthSeg{}.InlineHdr) + unsafe.Offsetof(abi.Mlx5WQEEthSegInlineHdr{}.Start))

	cqeIndexOffset = unsafe.Offsetof(abi.Mlx5CQE64{}.SRQN)
	cqeQPOffset    = unsafe.Offsetof(abi.Mlx5CQE64{}.SopDropQPN)
)

var _ = [1]struct{}{}[blockSize-mmio.BlockSize]

// A ring is mapped memory whose size is a power of two, and at least a block.
// Offsets into it wrap around, so none is out of range.
type ring struct {
	base unsafe.Pointer
	mask uint32
}

func ringOf(memory []byte) ring {
	return ring{unsafe.Pointer(unsafe.SliceData(memory)), uint32(len(memory) - 1)}
}

func (r ring) pointer(offset uint32) unsafe.Pointer { return unsafe.Add(r.base, offset&r.mask) }

func (r ring) bytes() []byte { return unsafe.Slice((*byte)(r.base), uintptr(r.mask)+1) }

func (r ring) blocks() []mmio.Block {
	return unsafe.Slice((*mmio.Block)(r.base), r.mask/blockSize+1)
}

// write copies data to an offset, wrapping around.
func (r ring) write(offset uint32, data []byte) {
	memory := r.bytes()
	if n := copy(memory[offset&r.mask:], data); n < len(data) {
		copy(memory, data[n:])
	}
}

// at returns the T at an offset. It must not cross the end of a block.
func at[T any](r ring, offset uint32) *T { return (*T)(r.pointer(offset)) }

// A segment is any one segment of a WQE.
type segment [segmentSize / 8]uint64

func (r ring) segment(offset uint32) *segment { return (*segment)(r.pointer(offset)) }

// block returns the segments of a send ring's block.
func (r ring) block(n uint32) *[abi.Mlx5SendWQEBBNumDS]segment {
	return (*[abi.Mlx5SendWQEBBNumDS]segment)(r.pointer(n * blockSize))
}

func (s *segment) control() *abi.Mlx5WQECtrlSeg { return (*abi.Mlx5WQECtrlSeg)(unsafe.Pointer(s)) }
func (s *segment) remote() *abi.Mlx5WQERaddrSeg { return (*abi.Mlx5WQERaddrSeg)(unsafe.Pointer(s)) }
func (s *segment) data() *abi.Mlx5WQEDataSeg    { return (*abi.Mlx5WQEDataSeg)(unsafe.Pointer(s)) }
func (s *segment) inline() *abi.Mlx5WQEInlineSeg {
	return (*abi.Mlx5WQEInlineSeg)(unsafe.Pointer(s))
}

// inlineRoom returns the n bytes after an inline segment's header. They must
// not cross the ring's end.
func (s *segment) inlineRoom(n int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(s), inlineHeaderSize)), n)
}

func (r ring) cqe(offset uint32) *abi.Mlx5CQE64 { return (*abi.Mlx5CQE64)(r.pointer(offset)) }

// ownership reads a completion entry's opcode and owner bit. The device writes
// them last, and the barrier in Read32 keeps later loads from fetching what the
// entry held a lap ago.
func ownership(e *abi.Mlx5CQE64) uint32 {
	return mmio.Read32((*uint32)(unsafe.Pointer(&e.WQECounter))) >> 24
}

// numberAt returns the 24-bit number at cqeIndexOffset or cqeQPOffset.
func numberAt(e *abi.Mlx5CQE64, offset uintptr) uint32 {
	return (*abi.BE32)(unsafe.Add(unsafe.Pointer(e), offset)).Get() & numberMask
}

func timestamp(e *abi.Mlx5CQE64) uint64 { return (*abi.BE64)(unsafe.Pointer(&e.TimestampH)).Get() }

func failure(e *abi.Mlx5CQE64) *abi.Mlx5ErrCQE { return (*abi.Mlx5ErrCQE)(unsafe.Pointer(e)) }

// view returns the T at an offset of a mapping, and panics if it does not fit.
func view[T any](memory []byte, offset int) *T {
	var p *T
	return (*T)(unsafe.Pointer(&memory[offset:][:unsafe.Sizeof(*p)][0]))
}

func addressOf[T any](p *T) uint64 { return kernel.Address(kernel.Bytes(p)) }

// mapPages returns zeroed memory for rings, or nil for size zero.
func mapPages(size int) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	return kernel.MapAnonymous(roundUp(size, os.Getpagesize()))
}

func roundUp[T int | uint32](n, unit T) T { return (n + unit - 1) / unit * unit }

// powerOfTwo returns the least power of two that is at least n.
func powerOfTwo(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }

func log2(powerOfTwo int) uint32 { return uint32(bits.TrailingZeros(uint(powerOfTwo))) }
