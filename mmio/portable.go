//go:build !amd64 && !arm64

package mmio

import (
	"sync/atomic"
	"unsafe"
)

var fenceWord atomic.Uint32

func fence()       { fenceWord.Add(1) }
func toDevice()    { fence() }
func fromDevice()  { fence() }
func flushWrites() { fence() }

func read32(p *uint32) uint32              { return atomic.LoadUint32(p) }
func write32(reg *uint32, value uint32)    { atomic.StoreUint32(reg, value) }
func publish(record *uint32, value uint32) { atomic.StoreUint32(record, value) }

// The 64-bit accesses are plain, because a 32-bit machine may not align a uint64 for atomics.

func read64(p *uint64) uint64 {
	defer fence()
	return *p
}

func write64(reg *uint64, value uint64) {
	fence()
	*reg = value
}

func ringWord(record *uint32, count uint32, reg *uint64, value uint64) {
	publish(record, count)
	write64(reg, value)
	fence()
}

func ringBlock(record *uint32, count uint32, reg, src *Block) {
	ringCopy(record, count, reg, src, 1, unsafe.Slice(src, 1))
}

func ringCopy(record *uint32, count uint32, reg, src *Block, n int, ring []Block) {
	publish(record, count)
	dst, first := unsafe.Slice(reg, max(n, 0)), indexIn(ring, src)
	for i := range dst {
		dst[i] = ring[(first+i)%len(ring)]
	}
	fence()
}

func push(dst *Block, ring, src []Block, reg *uint32, value uint32) {
	fence()
	first := indexIn(ring, dst)
	for i := range src {
		ring[(first+i)%len(ring)] = src[i]
	}
	write32(reg, value)
}

func pushBlock(dst, src *Block, reg *uint32, value uint32) {
	fence()
	*dst = *src
	write32(reg, value)
}

func copyWords(dst, src *uint32, n int) {
	copy(unsafe.Slice(dst, n), unsafe.Slice(src, n))
	fence()
}

func indexIn(ring []Block, b *Block) int {
	return int((uintptr(unsafe.Pointer(b)) - uintptr(unsafe.Pointer(&ring[0]))) / BlockSize)
}
