package efa

import (
	"math"
	"slices"

	"github.com/goverbs/goverbs/internal/abi"
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/mmio"
)

// A head is a descriptor's first word, or a part of it.
type head uint64

const (
	// One descriptor is the whole request, and it is signalled.
	headWhole head = abi.EFATXMetaDescMetaDescMask<<control1Shift |
		(abi.EFATXMetaDescFirstMask|abi.EFATXMetaDescLastMask|abi.EFATXMetaDescCompReqMask)<<control2Shift

	headSend        = headWhole | abi.EFASend<<control1Shift
	headRead        = headWhole | abi.EFARDMARead<<control1Shift
	headWrite       = headWhole | abi.EFARDMAWrite<<control1Shift
	headImm    head = abi.EFATXMetaDescHasImmMask << control1Shift
	headInline head = abi.EFATXMetaDescInlineMsgMask << control1Shift
	headPhase  head = abi.EFATXMetaDescPhaseMask << control2Shift
	headCount  head = 1 << countShift // times the number of buffers, or of inline bytes
)

// heads is zero for an operation that EFA lacks.
var heads = [math.MaxUint8 + 1]head{
	driver.OpSend: headSend, driver.OpSendImm: headSend | headImm,
	driver.OpRead: headRead, driver.OpWrite: headWrite, driver.OpWriteImm: headWrite | headImm,
}

var errInlineWrite = unsupported("EFA cannot carry a write's data inline")

// sendQueue stages a batch in ordinary memory. The ring on the device may not be written
// further ahead than one doorbell covers, and nothing written there can be taken back.
type sendQueue struct {
	requests
	staged    []mmio.Block
	phaseStep uint64 // times a request's number, it has that request's phase in headPhase

	// The destination, as words of a descriptor.
	destQP       head
	handle, qkey uint64

	nothing  driver.SGE
	ring     []mmio.Block
	doorbell *uint32
	maxBatch uint64
}

func (q *sendQueue) setUp(depth uint32, ring []mmio.Block, doorbell *uint32, maxBatch uint32) {
	q.init(depth)
	q.staged, q.phaseStep = make([]mmio.Block, depth), uint64(headPhase)/uint64(max(len(ring), 1))
	q.ring, q.doorbell, q.maxBatch = ring, doorbell, uint64(maxBatch)
}

func (q *sendQueue) Address(d driver.Dest) {
	q.destQP, q.qkey = head(d.QP)<<destQPShift, uint64(d.QKey)
	q.handle = uint64(d.AH.(*addressHandle).number) << handleShift //nolint:forcetypeassert // uverbs passes only this device's handles.
}

// makeRoom is for a queue that is not ready.
func (q *sendQueue) makeRoom() error {
	if q.reclaim() == 0 {
		return driver.ErrQueueFull
	}
	return nil
}

// stage fills the first half of the next descriptor, whose reserved word stays zero for good.
func (q *sendQueue) stage(h head) *mmio.Block {
	number := q.next - 1
	b := at(q.staged, number-q.posted.Load())
	b[headWord] = uint64(h | q.destQP | head(number*q.phaseStep)&headPhase)
	b[handleWord], b[qkeyWord] = q.handle, q.qkey
	return b
}

// setBuffer fills one of the two places for a buffer, local or remote.
func setBuffer(b *mmio.Block, place uintptr, addr uint64, length, key uint32) {
	b[payloadWord+2*place], b[payloadWord+2*place+1] = uint64(length)|uint64(key)<<keyShift, addr
}

func setLocal(b *mmio.Block, place uintptr, s driver.SGE) {
	setBuffer(b, place, s.Addr, s.Len, s.Key&abi.EFATXBufDescLKeyMask)
}

func (q *sendQueue) Transfer(id uint64, op driver.Op, flags driver.Flags, local driver.SGE, remote driver.Target) error {
	if q.free == 0 || q.retired.Load() != q.reclaimed {
		return q.transferLater(id, op, flags, local, remote)
	}
	b := q.stage(head(q.add(id, op, local.Len)) | heads[op] | headCount)
	if op == driver.OpSend {
		setLocal(b, 0, local)
		setBuffer(b, 1, 0, 0, 0)
		return nil
	}
	setBuffer(b, 0, remote.Addr, local.Len, remote.Key)
	setLocal(b, 1, local)
	return nil
}

// transferLater is apart so that Transfer has no argument to keep across a call.
//
//go:noinline
func (q *sendQueue) transferLater(id uint64, op driver.Op, flags driver.Flags, local driver.SGE, remote driver.Target) error {
	if err := q.makeRoom(); err != nil {
		return err
	}
	return q.Transfer(id, op, flags, local, remote)
}

// begin stages a descriptor with an empty payload.
func (q *sendQueue) begin(id uint64, op driver.Op, length uint32, h head) (*mmio.Block, error) {
	if !q.ready() {
		if err := q.makeRoom(); err != nil {
			return nil, err
		}
	}
	b := q.stage(head(q.add(id, op, length)) | h)
	clear(b[payloadWord:])
	return b, nil
}

func (q *sendQueue) Inline(id uint64, op driver.Op, _ driver.Flags, data []byte, _ driver.Target) error {
	if op != driver.OpSend {
		return errInlineWrite
	}
	b, err := q.begin(id, op, uint32(len(data)), headSend|headInline|head(len(data))*headCount)
	if err == nil {
		copy(asDescriptor(b).Data.InlineData()[:], data)
	}
	return err
}

func (q *sendQueue) Post(r *driver.Request) (err error) {
	var b *mmio.Block
	h := heads[r.Op]
	switch {
	case h == 0:
		return unsupported("EFA has only sends, reads and writes")
	case h&^headImm == headSend:
		b, err = q.stageSend(r, h)
	case len(r.Inline) > 0:
		return errInlineWrite
	default:
		b, err = q.stageRDMA(r, h)
	}
	if err == nil && h&headImm != 0 {
		asDescriptor(b).Meta.ImmediateData = r.Imm
	}
	return err
}

func (q *sendQueue) stageSend(r *driver.Request, h head) (*mmio.Block, error) {
	if len(r.Inline) > 0 {
		h |= headInline
	}
	b, err := q.begin(r.ID, r.Op, r.Len, h|head(len(r.Local)+len(r.Inline))*headCount)
	if err == nil {
		copy(asDescriptor(b).Data.InlineData()[:], r.Inline)
		for i, local := range r.Local {
			setLocal(b, uintptr(i), local)
		}
	}
	return b, err
}

// stageRDMA relies on uverbs to hold a request to the one buffer that Info announces.
func (q *sendQueue) stageRDMA(r *driver.Request, h head) (*mmio.Block, error) {
	local := q.nothing
	if len(r.Local) > 0 {
		local = r.Local[0]
	}
	b, err := q.begin(r.ID, r.Op, r.Len, h|headCount)
	if err == nil {
		setBuffer(b, 0, r.Remote.Addr, local.Len, r.Remote.Key)
		setLocal(b, 1, local)
	}
	return b, err
}

func (q *sendQueue) Commit() error {
	first, end := q.posted.Load(), q.next
	if end-first-1 >= q.maxBatch || q.budget != nil {
		return q.commitSlowly()
	}
	q.publish()
	mmio.Push(q.ring, int(first)&(len(q.ring)-1), q.staged[:end-first], q.doorbell, uint32(uint16(end)))
	return nil
}

// commitSlowly rings the doorbell after every maxBatch descriptors, which is all that the device
// can buffer.
func (q *sendQueue) commitSlowly() error {
	first, batch := q.posted.Load(), q.staged[:q.pending()]
	if err := q.admit(len(batch)); err != nil {
		q.Abort()
		return err
	}
	q.publish()
	for part := range slices.Chunk(batch, int(q.maxBatch)) {
		end := first + uint64(len(part))
		mmio.Push(q.ring, int(first)&(len(q.ring)-1), part, q.doorbell, uint32(uint16(end)))
		first = end
	}
	return nil
}

func (q *sendQueue) Abort() {
	for n := q.pending(); n > 0; n-- {
		q.cancel(asDescriptor(&q.staged[n-1]).Meta.ReqID)
	}
}

// Mark has nothing to do, as every request is signalled.
func (*sendQueue) Mark() error { return nil }

// Free has nothing to do, as a batch is staged on the Go heap.
func (*sendQueue) Free() {}
