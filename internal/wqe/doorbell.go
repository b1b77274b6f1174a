package wqe

import (
	"unsafe"

	"github.com/goverbs/goverbs/internal/latch"
	"github.com/goverbs/goverbs/mmio"
)

// A Register is where a QP rings its doorbell.
//
// A BlueFlame register is write-combining and takes a whole WQE, which saves the device a read from host memory.
// Successive doorbells must go to its two halves in turn. A plain register takes only a WQE's first eight bytes, in one
// store, so any number of QPs share it without a lock.
type Register struct {
	base       unsafe.Pointer
	turn, half uint32 // bytes; half is zero in a plain register
	shared     bool
	lock       latch.Lock // of a shared one: two copies must not mingle, nor take the same turn
}

// InitPlain makes r the plain register at word.
func (r *Register) InitPlain(word *uint64) { r.base = unsafe.Pointer(word) }

// InitBlueFlame makes r the BlueFlame register that fills memory.
func (r *Register) InitBlueFlame(memory []byte, shared bool) {
	r.base, r.half, r.shared = unsafe.Pointer(unsafe.SliceData(memory)), uint32(len(memory)/2), shared
}

// Private reports whether r is a BlueFlame register of one QP.
func (r *Register) Private() bool { return r.half > 0 && !r.shared }

// Commit rings the doorbell. The device must see three things in order, and
// mmio's Ring functions put a barrier after each:
//
//  1. The WQEs. Or the device, which may read the record at any time, could
//     fetch a WQE that is half written.
//  2. The record. Or the device could act on the doorbell and then find a record
//     that says there is no such WQE.
//  3. The register. Or the store could linger in this CPU's write-combining
//     buffer while the register's next user rings from another CPU, and the
//     device would get the two doorbells mixed or swapped.
//
// The ledger is published before all three, or a poller could find the
// completion of a request that it does not know. The kernel's mlx5r_ring_db, in hw/mlx5/wr.c, has the same steps.
//
//go:nosplit
func (l *SendLane) Commit() {
	requests, head, r := l.Pending(), l.Head(), l.Register
	if requests == 0 {
		return
	}
	blocks := 1 + ExtraBlocks(l.At(l.Next()-1))
	newest := l.Ring.Block(head - blocks)
	l.Publish()

	var ticket latch.Ticket
	if r.shared {
		if ticket = r.lock.TryLock(); ticket == 0 {
			ticket = r.lock.Lock()
		}
	}
	half := (*mmio.Block)(unsafe.Add(r.base, r.turn))
	r.turn ^= r.half
	switch {
	case requests > 1 || blocks*BlockSize > r.half || newest[0][0]>>segmentsShift == 1:
		// The device fetches a batch faster than the CPU could push it.
		mmio.Ring(l.Record, Counter(head), &half[0], newest[0][0])
	case blocks == 1:
		mmio.RingBlock(l.Record, Counter(head), half, (*mmio.Block)(unsafe.Pointer(newest)))
	default:
		ring := l.Ring.Blocks()
		mmio.RingCopy(l.Record, Counter(head), half, ring, int(head-blocks)&(len(ring)-1), int(blocks))
	}
	if ticket != 0 {
		r.lock.Unlock(ticket) // after step 3, and its barrier
	}
}
