package efa

import (
	"math"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/llq"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/mmio"
)

// recvQueue writes one descriptor for each buffer of a receive. The ring has room for the most
// that a full queue can have, so counting requests is enough.
type recvQueue struct {
	llq.Requests
	workQueue
	ring     []abi.EFARXDesc
	produced uint32 // descriptors
	doorbell *uint32
	reserved int // receives for which Reserve has found room
}

func (q *recvQueue) setUp(depth uint32, ring []abi.EFARXDesc, doorbell *uint32) {
	q.Init(depth)
	q.requests, q.ring, q.doorbell = &q.Requests, ring, doorbell
}

// Reserve makes sure that the next n receives will not be refused.
func (q *recvQueue) Reserve(n int) error {
	err := q.reserve(n)
	if err == nil {
		q.reserved = n
	}
	return err
}

// reserve finds room for n receives in the queue and in its CQ.
func (q *recvQueue) reserve(n int) error {
	if q.reserved != 0 {
		q.reserved -= n
		return nil
	}
	if q.Reclaim() < n {
		return driver.ErrQueueFull
	}
	return q.admit(n)
}

func (q *recvQueue) write(index uint16, s driver.SGE, marks uint32) {
	d := &q.ring[q.produced&uint32(len(q.ring)-1)]
	q.produced++
	d.BufAddrLo, d.BufAddrHi = uint32(s.Addr), uint32(s.Addr>>32)
	// No message is as long as the field's limit, so the end of a longer buffer is never missed.
	d.ReqID, d.Length = index, uint16(min(s.Len, math.MaxUint16))
	d.LKeyCtrl = s.Key&abi.EFARXDescLKeyMask | marks
}

func (q *recvQueue) ringDoorbell() {
	q.Publish()
	mmio.Write32(q.doorbell, uint32(uint16(q.produced)))
}

const onlyBuffer = abi.EFARXDescFirstMask | abi.EFARXDescLastMask

//go:nosplit
func (q *recvQueue) Post(id uint64, buf driver.SGE) error {
	if !q.Ready() || q.budget != nil || q.reserved != 0 {
		return q.PostMany([]driver.Receive{{ID: id, Buf: buf}})
	}
	q.write(q.Add(id, driver.OpRecv, 0), buf, onlyBuffer)
	q.ringDoorbell()
	return nil
}

func (q *recvQueue) PostList(id uint64, bufs []driver.SGE) error {
	if len(bufs) == 0 {
		return q.Post(id, q.nothing)
	}
	if err := q.reserve(1); err != nil {
		return err
	}
	index, marks := q.Add(id, driver.OpRecv, 0), uint32(abi.EFARXDescFirstMask)
	for i, buf := range bufs {
		if i == len(bufs)-1 {
			marks |= abi.EFARXDescLastMask
		}
		q.write(index, buf, marks)
		index, marks = 0, 0 // Only the first descriptor has the id.
	}
	q.ringDoorbell()
	return nil
}

func (q *recvQueue) PostMany(receives []driver.Receive) error {
	if err := q.reserve(len(receives)); err != nil || len(receives) == 0 {
		return err
	}
	for _, r := range receives {
		if r.Buf.Len == 0 {
			r.Buf = q.nothing
		}
		q.write(q.Add(r.ID, driver.OpRecv, 0), r.Buf, onlyBuffer)
	}
	q.ringDoorbell()
	return nil
}
