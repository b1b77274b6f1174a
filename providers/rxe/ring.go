package rxe

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/mmio"
)

const (
	headerSize  = int(unsafe.Sizeof(abi.RxeQueueBuf{}))
	sgeSize     = int(unsafe.Sizeof(abi.RxeSGE{}))
	sendWQESize = int(unsafe.Sizeof(abi.RxeSendWQE{}))
	recvWQESize = int(unsafe.Sizeof(abi.RxeRecvWQE{}))
	cqeSize     = int(unsafe.Sizeof(abi.WC{}))
)

// A ring is a queue that the kernel shares: a header with the two indices, then
// a power of two of slots. Indices are stored masked, so one slot stays empty.
// This file holds all of the package's unsafe code.
type ring struct {
	memory []byte
	header *abi.RxeQueueBuf
	shift  uint32
	mask   uint32
}

// mapRing maps a ring that must hold so many entries of that size. Each offset
// can be mapped once.
func mapRing(k *kernel.Context, at abi.RxeMmapInfo, entries, size int) (ring, error) {
	memory, err := k.Mmap(at.Offset, int(at.Size), kernel.Readable|kernel.Writable)
	if err != nil {
		return ring{}, err
	}
	r, err := newRing(memory, entries, size)
	if err != nil {
		kernel.Unmap(memory)
	}
	return r, err
}

// newRing checks the geometry, on which the safety of every access rests.
func newRing(memory []byte, entries, size int) (ring, error) {
	const largestShift = 16
	if len(memory) < headerSize {
		return ring{}, fmt.Errorf("the kernel shared a ring of %d bytes, less than its header", len(memory))
	}
	h := (*abi.RxeQueueBuf)(unsafe.Pointer(&memory[0]))
	r := ring{memory, h, h.Log2ElemSize, h.IndexMask}
	slots := uint64(r.mask) + 1
	if r.shift > largestShift || 1<<r.shift < size || slots&(slots-1) != 0 || slots <= uint64(entries) ||
		slots<<r.shift > uint64(len(memory)-headerSize) {
		return ring{}, fmt.Errorf("the kernel shared a ring of %d slots of 2^%d bytes in %d bytes, where %d of %d "+
			"bytes were asked for",
			slots, r.shift, len(memory), entries, size)
	}
	return r, nil
}

func (r *ring) unmap() {
	kernel.Unmap(r.memory)
	*r = ring{}
}

// The other party is a CPU, so acquire and release order is all that the
// indices need.

func (r *ring) producer() uint32 { return atomic.LoadUint32(&r.header.ProducerIndex) & r.mask }
func (r *ring) consumer() uint32 { return atomic.LoadUint32(&r.header.ConsumerIndex) & r.mask }

// produce hands the kernel the slots before index.
func (r *ring) produce(index uint32) { mmio.Publish(&r.header.ProducerIndex, index&r.mask) }

// consume gives the slots before index back.
func (r *ring) consume(index uint32) { mmio.Publish(&r.header.ConsumerIndex, index&r.mask) }

func (r *ring) slot(index uint32) []byte {
	start := headerSize + int(index&r.mask)<<r.shift
	return r.memory[start : start+1<<r.shift]
}

// sendWQE returns a cleared slot and the room behind its fixed part.
func (r *ring) sendWQE(index uint32) (wqe *abi.RxeSendWQE, tail []byte) {
	slot := r.slot(index)
	wqe = (*abi.RxeSendWQE)(unsafe.Pointer(&slot[0]))
	*wqe = abi.RxeSendWQE{} // the kernel keeps its progress in the slot
	return wqe, slot[sendWQESize:]
}

func (r *ring) posted(index uint32) *abi.RxeSendWQE {
	return (*abi.RxeSendWQE)(unsafe.Pointer(&r.slot(index)[0]))
}

// residue returns how many bytes of a send queue's request are still to be moved.
func (r *ring) residue(index uint32) uint32 { return r.posted(index).DMA.Resid }

// done reports whether the kernel has carried out a request that sends nothing.
func (r *ring) done(index uint32) bool {
	const stateDone = 3 // of the kernel's enum wqe_state
	return atomic.LoadUint32(&r.posted(index).State) == stateDone
}

func (r *ring) recvWQE(index uint32) (wqe *abi.RxeRecvWQE, tail []byte) {
	slot := r.slot(index)
	return (*abi.RxeRecvWQE)(unsafe.Pointer(&slot[0])), slot[recvWQESize:]
}

func (r *ring) cqe(index uint32) *abi.WC { return (*abi.WC)(unsafe.Pointer(&r.slot(index)[0])) }

// sges views the tail of a slot as a list of buffers.
func sges(tail []byte) []abi.RxeSGE {
	return unsafe.Slice((*abi.RxeSGE)(unsafe.Pointer(unsafe.SliceData(tail))), len(tail)/sgeSize)
}
