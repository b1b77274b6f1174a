package mlx5

import (
	"math/bits"
	"os"
	"unsafe"

	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/wqe"
	"github.com/goverbs/goverbs/mmio"
)

// This file holds the casts of shared memory that package wqe does not.

const (
	segmentSize      = wqe.SegmentSize
	blockSize        = wqe.BlockSize
	inlineHeaderSize = wqe.InlineHeaderSize

	cqeSize           = uint32(unsafe.Sizeof(abi.Mlx5CQE64{}))
	addressVectorSize = uint32(unsafe.Sizeof(abi.Mlx5AV{}))
	umrControlSize    = uint32(unsafe.Sizeof(abi.Mlx5WQEUMRCtrlSeg{}))
	keyContextSize    = uint32(unsafe.Sizeof(abi.Mlx5MKeySeg{}))

	// frameHeaderOffset is where an Ethernet segment's copy of the frame starts.
	frameHeaderOffset = uint32(unsafe.Offsetof(abi.Mlx5WQEEthSeg{}.InlineHdr) + unsafe.Offsetof(abi.Mlx5WQEEthSegInlineHdr{}.Start))

	cqeIndexOffset = unsafe.Offsetof(abi.Mlx5CQE64{}.SRQN)
	cqeQPOffset    = unsafe.Offsetof(abi.Mlx5CQE64{}.SopDropQPN)
)

// lastWord reads a completion entry's WQE counter, opcode and owner bit. The
// device writes them last, and the barrier in Read32 keeps later loads from
// fetching what the entry held a lap ago.
func lastWord(e *abi.Mlx5CQE64) uint32 { return mmio.Read32((*uint32)(unsafe.Pointer(&e.WQECounter))) }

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

func wordsOf(mapping []byte) []uint32 {
	return unsafe.Slice(view[uint32](mapping, 0), len(mapping)/wordSize)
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

func log2(powerOfTwo int) uint32 { return uint32(bits.TrailingZeros(uint(powerOfTwo))) }
