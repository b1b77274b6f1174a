// Package mmio orders memory accesses against a device: it has barriers, register accesses, and
// doorbells that copy descriptors into write-combining memory. Drivers need it; programs that
// only use verbs do not.
//
// Go's atomics order accesses among CPUs, which is not enough for a device on arm64, nor for
// write-combining memory on any machine. Write-combining buffers also belong to one CPU, and a
// goroutine may move to another between two calls. So the Ring functions, [Push] and [Copy] each
// store and flush in one assembly function, which the scheduler never interrupts.
//
// Pointers must be aligned for their type. Values are stored as they are, with no change of byte
// order. Callers that share a register must take turns. Nothing here allocates.
//
// The package is fit for devices on amd64 and arm64. Elsewhere it falls back on sync/atomic,
// which is right for ordinary memory only.
package mmio

// BlockSize is the size of a [Block] in bytes.
const BlockSize = 64

// A Block is what a CPU's write-combining buffer holds, and can send to a device in one transaction.
type Block [BlockSize / 8]uint64

// ToDevice makes earlier stores to ordinary memory visible to a device before later stores.
// It goes between filling a descriptor and marking it valid. It is free on amd64.
func ToDevice() { toDevice() }

// FromDevice completes earlier loads before later loads and stores. It goes between an atomic
// load that finds a descriptor valid and reading the rest of it. It is free on amd64.
func FromDevice() { fromDevice() }

// FlushWrites sends this CPU's earlier stores, write-combined ones too, ahead of any later store.
func FlushWrites() { flushWrites() }

// Read32 loads a register, or a word that a device writes, and then acts as [FromDevice].
func Read32(p *uint32) uint32 { return read32(p) }

// Read64 is [Read32] for 64 bits.
func Read64(p *uint64) uint64 { return read64(p) }

// Write32 acts as [ToDevice] and then stores to a register that is not write-combining.
func Write32(reg *uint32, value uint32) { write32(reg, value) }

// Write64 is [Write32] for 64 bits, which it writes in one store.
func Write64(reg *uint64, value uint64) { write64(reg, value) }

// Publish stores to a doorbell record, a word of ordinary memory that a device reads, after all
// earlier loads and stores. So it can both announce new entries of a ring and give back entries
// that have been read. It is a plain store on amd64.
func Publish(record *uint32, value uint32) { publish(record, value) }

// Ring stores count to a doorbell record and then value to a register, which may be
// write-combining. The device sees earlier stores before the record, and the record before the
// register. The register's store has left the CPU before any later one.
func Ring(record *uint32, count uint32, reg *uint64, value uint64) {
	ringWord(record, count, reg, value)
}

// RingBlock is [Ring] for a register that takes a whole descriptor, such as mlx5's BlueFlame.
func RingBlock(record *uint32, count uint32, reg, src *Block) { ringBlock(record, count, reg, src) }

// RingCopy is [RingBlock] for a descriptor of any size.
// It copies n blocks to the memory that starts at reg, from ring[first] on and wrapping around
// at the ring's end. As with any index, first must be in range.
func RingCopy(record *uint32, count uint32, reg *Block, ring []Block, first, n int) {
	ringCopy(record, count, reg, &ring[first], n, ring)
}

// Push copies src into a ring in write-combining memory, from ring[first] on and wrapping around
// at its end, and then stores value to a register that is not write-combining. The device sees
// earlier stores, such as the previous doorbell, before the blocks, and the blocks before the
// register. As with any index, first must be in range.
func Push(ring []Block, first int, src []Block, reg *uint32, value uint32) {
	push(&ring[first], ring, src, reg, value)
}

// PushBlock is a quicker [Push] of one block, for a caller that has taken a lock since the
// previous doorbell. On amd64 that saves a fence.
func PushBlock(dst, src *Block, reg *uint32, value uint32) { pushBlock(dst, src, reg, value) }

// Copy copies words to write-combining memory in ascending order and flushes them. Like the
// built-in copy, it stops at the end of the shorter slice and returns the number of words copied.
func Copy(dst, src []uint32) int {
	n := min(len(dst), len(src))
	if n > 0 {
		copyWords(&dst[0], &src[0], n)
	}
	return n
}
