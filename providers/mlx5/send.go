package mlx5

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/wqe"
	"github.com/goverbs/goverbs/mmio"
)

// A sendQueue builds WQEs in place. Positions in its ring count blocks.
type sendQueue struct {
	wqe.SendLane
	number uint32 // the QP's
	tail   uint32 // the poller's own: where the oldest outstanding WQE starts

	register *register
	blocks   []mmio.Block // the ring, as a doorbell copies from it

	fence uint8 // owed by the next request

	// What Abort goes back to.
	rungSkew  uint32
	rungFence uint8

	kind        driver.QPType
	destination abi.Mlx5AV // of UD and DC
	remoteSRQ   uint32     // of XRC
	linkHeader  int        // bytes of a raw frame that must be in its WQE
	memory      []byte
}

// extraShift is where an entry's flags keep how many blocks its WQE has beyond
// the first. That costs nothing for the usual WQE, which has none.
const extraShift = 4

const _ = uint(1<<extraShift - 1 - driver.Checksum) // the highest flag is below

func extraBlocks(e driver.Entry) uint32 { return uint32(e.Flags >> extraShift) }

func blocksOf(segments uint32) uint32 {
	return (segments + abi.Mlx5SendWQEBBNumDS - 1) / abi.Mlx5SendWQEBBNumDS
}

func (q *qp) newSendQueue(s *driver.QPSpec, memory []byte) *sendQueue {
	send := &sendQueue{
		register:   q.register,
		kind:       s.Type,
		linkHeader: q.device.Description.MinRawHeader,
		memory:     q.memory,
	}
	send.Ring = wqe.RingOf(memory)
	send.Record, send.Register, send.Alone = &q.record[abi.Mlx5SndDBR], &q.register.BlueFlame, q.register.private()
	send.blocks = send.Ring.Blocks()
	send.Ledger.Init(int(s.Cap.MaxSendWR))
	return send
}

func (q *sendQueue) Lane() *wqe.SendLane { return &q.SendLane }

// laneFits reports whether the next request needs no more than the lane writes.
func (q *sendQueue) laneFits() bool {
	return (q.kind == driver.RC || q.kind == driver.UC) && q.fence == abi.Mlx5FenceModeNone
}

// Transfer gets what the lane did not take, mostly because it has used up the
// slots that it knew of.
func (q *sendQueue) Transfer(id uint64, op driver.Op, flags driver.Flags, local driver.SGE, remote driver.Target) error {
	if !q.laneFits() {
		return q.move(driver.Entry{ID: id, Len: local.Len, Op: op, Flags: flags}, remote, []driver.SGE{local}, nil)
	}
	if err := q.Ledger.Admit(flags); err != nil {
		return err
	}
	q.Start(q.Add(id, op, flags, local.Len), op, flags).Body(op, remote).SetBuffer(local)
	q.Open()
	return nil
}

func (q *sendQueue) Inline(id uint64, op driver.Op, flags driver.Flags, data []byte, remote driver.Target) error {
	return q.move(driver.Entry{ID: id, Len: uint32(len(data)), Op: op, Flags: flags}, remote, nil, data)
}

// move is Post for an OpSend, OpWrite or OpRead, mostly without a Request.
func (q *sendQueue) move(e driver.Entry, remote driver.Target, buffers []driver.SGE, inline []byte) error {
	if q.kind == driver.RawPacket || q.Ledger.Room() < 2 {
		return q.Post(&driver.Request{ID: e.ID, Op: e.Op, Flags: e.Flags, Len: e.Len, Local: buffers, Inline: inline, Remote: remote})
	}
	offset := q.putDestination(q.body())
	if e.Op != driver.OpSend {
		offset = q.putRemote(offset, remote)
	}
	q.finish(e, 0, q.putData(offset, buffers, inline))
	return nil
}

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
// completion of a request that it does not know.
//
//go:nosplit
func (q *sendQueue) Commit() error {
	r, requests, head := q.register, q.Ledger.Pending(), q.Head()
	if requests == 0 {
		return nil
	}
	blocks := 1 + extraBlocks(q.Ledger.At(q.Ledger.Next()-1))
	q.Ledger.Publish()
	q.rungSkew, q.rungFence, q.Alone = q.Skew, q.fence, r.private()

	var ticket latch.Ticket
	if r.shared {
		ticket = r.lock.Lock()
	}
	// The device fetches a batch faster than the CPU could push it.
	if newest := &q.Ring.Block(head - blocks)[0]; requests == 1 && blocks <= r.blocks && newest.Segments() > 1 {
		mmio.RingCopy(q.Record, wqe.Counter(head), r.Next(), q.blocks, int(head-blocks)&(len(q.blocks)-1), int(blocks))
	} else if r.blocks > 0 {
		mmio.Ring(q.Record, wqe.Counter(head), &r.Next()[0], newest[0])
	} else {
		mmio.Ring(q.Record, wqe.Counter(head), r.word, newest[0])
	}
	if r.shared {
		r.lock.Unlock(ticket) // after step 3, and its barrier
	}
	return nil
}

func (q *sendQueue) Abort() {
	q.Ledger.Rollback()
	q.Skew, q.fence = q.rungSkew, q.rungFence
	q.Close()
}

func (q *sendQueue) Outstanding() int { return q.Ledger.Outstanding() }

func (q *sendQueue) Mark() error {
	if !q.Ledger.NeedsMarker() {
		return nil
	}
	q.finish(driver.Entry{Op: driver.OpMarker}, 0, q.body())
	return q.Commit()
}

// retire frees the slots up to the request whose WQE starts at a position. Its
// completion stands for the unsignalled requests before it too.
func (q *sendQueue) retire(position uint16) (driver.Entry, bool) {
	start := q.tail
	for n, end := q.Ledger.Oldest(), q.Ledger.Published(); n < end; n++ {
		next := start + 1 + extraBlocks(q.Ledger.At(n))
		if uint16(start) == position {
			q.tail = next
			return q.Ledger.Retire(n)
		}
		start = next
	}
	return driver.Entry{}, false
}

func (q *sendQueue) reset() {
	q.Ledger.Reset()
	q.tail, q.rungSkew, q.rungFence = 0, 0, abi.Mlx5FenceModeNone
	q.Abort()
	mmio.Publish(q.Record, 0)
}

func (q *sendQueue) Free() { kernel.Unmap(q.memory) }
