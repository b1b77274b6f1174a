package efa

import (
	"math"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/mmio"
)

// recvQueue writes one descriptor for each buffer of a receive. The ring has room for the most
// that a full queue can have, so counting requests is enough.
type recvQueue struct {
	queue.Pool
	ring     []abi.EFARXDesc
	doorbell *uint32
	produced uint32 // descriptors
	reserved int32  // receives for which Reserve has found room
	workQueue
	queue.Receives
}

func (q *recvQueue) setUp(depth uint32, ring []abi.EFARXDesc, doorbell *uint32) {
	q.Init(int(depth))
	q.requests, q.ring, q.doorbell, q.Receives = &q.Pool, ring, doorbell, queue.ReceivesOn(q)
}

// Reserve makes sure that the next n receives will not be refused.
func (q *recvQueue) Reserve(n int) error {
	err := q.Admit(n)
	if err == nil {
		q.reserved = int32(n)
	}
	return err
}

// Admit finds room for n receives in the queue and in its CQ.
func (q *recvQueue) Admit(n int) error {
	if q.reserved != 0 {
		q.reserved -= int32(n)
		return nil
	}
	if q.Next()+uint64(n) > q.Limit() {
		return driver.ErrQueueFull
	}
	return q.admit(n)
}

const onlyBuffer = abi.EFARXDescFirstMask | abi.EFARXDescLastMask

func (q *recvQueue) Put(id uint64, bufs []driver.SGE) {
	index, marks := q.Add(id, driver.OpRecv, 0), uint32(abi.EFARXDescFirstMask)
	if len(bufs) == 0 {
		q.write(index, q.nothing, onlyBuffer)
	}
	for i, buf := range bufs {
		if i == len(bufs)-1 {
			marks |= abi.EFARXDescLastMask
		}
		q.write(index, buf, marks)
		index, marks = 0, 0 // Only the first descriptor has the id.
	}
}

// write fills a descriptor as two words. No message is as long as its field of 16 bits allows, so the end of a longer
// buffer is never missed.
func (q *recvQueue) write(index uint16, s driver.SGE, marks uint32) {
	d := wordsOf(&q.ring[q.produced&uint32(len(q.ring)-1)])
	q.produced++
	d[0], d[1] = s.Addr, uint64(index)|uint64(min(s.Len,
		math.MaxUint16))<<16|uint64(s.Key&abi.EFARXDescLKeyMask|marks)<<32
}

func (q *recvQueue) Hand() {
	q.Publish()
	mmio.Write32(q.doorbell, uint32(uint16(q.produced)))
}

// Post and PostMany are those of the embedded Receives, without its calls through an interface.
//
//go:nosplit
func (q *recvQueue) Post(id uint64, buf driver.SGE) error {
	if q.Next() == q.Limit() || q.reserved != 0 {
		return q.Receives.Post(id, buf)
	}
	if err := q.admit(1); err != nil {
		return err
	}
	q.write(q.Add(id, driver.OpRecv, 0), buf, onlyBuffer)
	q.Hand()
	return nil
}

func (q *recvQueue) PostMany(receives []driver.Receive) error {
	if err := q.Admit(len(receives)); err != nil || len(receives) == 0 {
		return err
	}
	for i := range receives {
		q.write(q.Add(receives[i].ID, driver.OpRecv, 0), receives[i].Buf, onlyBuffer)
	}
	q.Hand()
	return nil
}
