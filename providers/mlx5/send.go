package mlx5

import (
	"math"

	"github.com/goverbs/goverbs/internal/abi"
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/kernel"
	"github.com/goverbs/goverbs/mmio"
)

// A sendQueue builds WQEs in place. Positions in its ring count blocks.
type sendQueue struct {
	ring   ring
	starts []start // by block
	number uint32  // the QP's

	head uint32 // where the next WQE goes
	last uint32 // where the newest one went
	rung uint32 // head at the last doorbell

	// Transfer and Inline take their short cut while the ledger has this
	// much room. That one comparison also covers the transport and the fence.
	shortCutRoom uint64
	ledger       driver.Ledger

	record   *uint32
	register *register

	// fence is owed by the next request, and rungFence was at the last doorbell.
	fence, rungFence uint8

	kind        driver.QPType
	destination abi.Mlx5AV // of UD and DC
	remoteSRQ   uint32     // of XRC
	linkHeader  int        // bytes of a raw frame that must be in its WQE
	memory      []byte
}

// A start tells which request's WQE starts at a block. A completion names only
// the position, and stands for the unsignalled requests before it too.
type start struct{ position, request uint16 }

func (q *qp) newSendQueue(s *driver.QPSpec, memory []byte) *sendQueue {
	send := &sendQueue{
		ring:       ringOf(memory),
		starts:     make([]start, len(memory)/blockSize),
		record:     &q.record[abi.Mlx5SndDBR],
		register:   q.register,
		kind:       s.Type,
		linkHeader: q.device.info.MinRawHeader,
		memory:     q.memory,
	}
	send.ledger.Init(int(s.Kernel.Cap.MaxSendWR))
	send.owe(abi.Mlx5FenceModeNone)
	return send
}

// owe sets the fence of the next request.
func (q *sendQueue) owe(fence uint8) {
	q.fence, q.shortCutRoom = fence, math.MaxUint64
	if fence == abi.Mlx5FenceModeNone && (q.kind == driver.RC || q.kind == driver.UC) {
		q.shortCutRoom = 2 // below which the ledger may refuse
	}
}

// add records the request whose WQE was written at head, and moves past it.
func (q *sendQueue) add(e driver.Entry, blocks uint32) {
	head := q.head
	q.starts[head&uint32(len(q.starts)-1)] = start{uint16(head), uint16(q.ledger.Add(e))}
	q.last, q.head = head, head+blocks
}

func (q *sendQueue) Transfer(id uint64, op driver.Op, flags driver.Flags, local driver.SGE, remote driver.Target) error {
	if q.ledger.Room() < q.shortCutRoom {
		return q.transferByPost(id, op, flags, local, remote)
	}
	wqe, segments := q.ring.block(q.head), uint32(2)
	data := &wqe[1]
	if op != driver.OpSend {
		wqe[1].setRemote(remote)
		data, segments = &wqe[2], 3
	}
	data.setBuffer(local)
	wqe[0].setControl(q.head, opcodes[op], q.number, segments, controlFlags[flags])
	q.add(driver.Entry{ID: id, Len: local.Len, Op: op, Flags: flags}, 1)
	return nil
}

// transferByPost keeps a Request out of Transfer's stack frame.
//
//go:noinline
func (q *sendQueue) transferByPost(id uint64, op driver.Op, flags driver.Flags, local driver.SGE, remote driver.Target) error {
	return q.Post(&driver.Request{ID: id, Op: op, Flags: flags, Len: local.Len, Local: []driver.SGE{local}, Remote: remote})
}

func (q *sendQueue) Inline(id uint64, op driver.Op, flags driver.Flags, data []byte, remote driver.Target) error {
	size, header := uint32(len(data)), uint32(1)
	if op != driver.OpSend {
		header = 2
	}
	segments := header + (inlineHeaderSize+size+segmentSize-1)/segmentSize
	wraps := (q.head*blockSize)&q.ring.mask+segments*segmentSize-1 > q.ring.mask
	if wraps || q.ledger.Room() < q.shortCutRoom {
		return q.inlineByPost(id, op, flags, data, remote)
	}
	wqe := q.ring.block(q.head)
	body := &wqe[1]
	if op != driver.OpSend {
		wqe[1].setRemote(remote)
		body = &wqe[2]
	}
	wqe[0].setControl(q.head, opcodes[op], q.number, segments, controlFlags[flags])
	q.add(driver.Entry{ID: id, Len: size, Op: op, Flags: flags}, blocksOf(segments))
	body.setInlineSize(size)
	copy(body.inlineRoom(len(data)), data)
	return nil
}

//go:noinline
func (q *sendQueue) inlineByPost(id uint64, op driver.Op, flags driver.Flags, data []byte, remote driver.Target) error {
	return q.Post(&driver.Request{ID: id, Op: op, Flags: flags, Len: uint32(len(data)), Inline: data, Remote: remote})
}

// Commit rings the doorbell. The device must see three things in order, and
// mmio's Ring and RingCopy put a barrier after each:
//
//  1. The WQEs. Or the device, which may read the record at any time, could
//     fetch a WQE that is half written.
//  2. The record. Or the device could act on the doorbell and then find a record
//     that says there is no such WQE.
//  3. The register. Or the store could linger in this CPU's write-combining
//     buffer while the register's next user rings from another CPU, and the
//     device would get the two doorbells mixed or swapped.
func (q *sendQueue) Commit() error {
	first, head := q.rung, q.head
	if first == head {
		return nil
	}
	// Before the doorbell, or a poller could find the completion of a request
	// that it does not know.
	q.ledger.Publish()
	q.rung, q.rungFence = head, q.fence

	r, newest := q.register, &q.ring.block(q.last)[0]
	if r.blocks == 0 {
		mmio.Ring(q.record, counter(head), &r.halves[0][0], newest[0])
		return nil
	}
	if r.shared {
		defer r.lock.Unlock(r.lock.Lock()) // after step 3, and its barrier
	}
	// A batch is cheaper for the device to fetch than for the CPU to push.
	if q.last == first && head-first <= r.blocks && newest.segments() > 1 {
		blocks := q.ring.blocks()
		mmio.RingCopy(q.record, counter(head), r.next(), blocks, int(first)&(len(blocks)-1), int(head-first))
	} else {
		mmio.Ring(q.record, counter(head), &r.next()[0], newest[0])
	}
	return nil
}

func (q *sendQueue) Abort() {
	q.ledger.Rollback()
	q.head = q.rung
	q.owe(q.rungFence)
}

func (q *sendQueue) Outstanding() int { return q.ledger.Outstanding() }

func (q *sendQueue) Mark() error {
	if !q.ledger.NeedsMarker() {
		return nil
	}
	q.finish(driver.Entry{Op: driver.OpMarker}, 0, q.body())
	return q.Commit()
}

// retire frees the slots up to the request whose WQE starts at a position.
func (q *sendQueue) retire(position uint16) (driver.Entry, bool) {
	// Asking the ledger first also orders this after the poster's write to starts.
	if q.ledger.Outstanding() == 0 {
		return driver.Entry{}, false
	}
	s, oldest := q.starts[int(position)&(len(q.starts)-1)], q.ledger.Oldest()
	if s.position != position {
		return driver.Entry{}, false
	}
	return q.ledger.Retire(oldest + uint64(s.request-uint16(oldest)))
}

func (q *sendQueue) reset() {
	q.ledger.Reset()
	clear(q.starts)
	q.head, q.last, q.rung, q.rungFence = 0, 0, 0, abi.Mlx5FenceModeNone
	q.owe(abi.Mlx5FenceModeNone)
	mmio.Publish(q.record, 0)
}

func (q *sendQueue) Free() { kernel.Unmap(q.memory) }
