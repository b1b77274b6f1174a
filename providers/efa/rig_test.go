package efa

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/llq"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/mmio"
)

const (
	testQP    = 0x1005
	ringSlots = 32
	testSubs  = 2
)

var (
	le         = binary.LittleEndian
	testBuffer = driver.SGE{Addr: 0x200000000, Len: 4096, Key: 0x1a2b3c}
	testTarget = driver.Target{Addr: 0x1122334455667788, Key: 0xaabbccdd}
	testDest   = driver.Dest{AH: &addressHandle{number: 0x55}, QP: 0x321, QKey: 0x11111111}
)

// A rig is a CQ and a QP on ordinary memory. The test plays the device.
type rig struct {
	*queuePair
	tb       testing.TB
	cq       *completionQueue
	produced [testSubs]int
}

func newRig(tb testing.TB, depth, cqDepth uint32) *rig {
	cq := &completionQueue{subs: make([]subCQ, testSubs), stride: 2, doorbell: new(uint32),
		failed: func(driver.Completion) {}}
	cq.budget.init(cqDepth, 2*cqDepth)
	cq.divide(make([]abi.EFARXCDesc, testSubs*2*cqDepth*cq.stride))
	return &rig{tb: tb, cq: cq, queuePair: newTestQP(cq, testQP, depth)}
}

func newTestQP(cq *completionQueue, number, depth uint32) *queuePair {
	qp := &queuePair{number: number, sendCQ: cq, recvCQ: cq}
	qp.send = sendQueue{depth: int(depth), ring: make([]mmio.Block, ringSlots), doorbell: new(uint32), maxBatch: 16}
	qp.send.Stage(new(llq.Lane))
	qp.send.Address(testDest)
	qp.recv.setUp(depth, make([]abi.EFARXDesc, 2*ringSlots), new(uint32))
	qp.Attach()
	return qp
}

// read stages a read and returns the id that the device will know it by.
func (r *rig) read(id uint64) uint16 {
	d := r.send.Staged()
	require.NoError(r.tb, r.send.transfer(id, driver.OpRead, 0, testBuffer, testTarget))
	return d.Fields().Meta.ReqID
}

func metaOf(b *mmio.Block) abi.EFATXMetaDesc { return (*llq.Descriptor)(b).Fields().Meta }

func (r *rig) commit() { require.NoError(r.tb, r.send.Commit()) }

// entry returns a successful completion of the rig's QP, without its phase.
func entry(kind uint8, index uint16) []byte {
	b := make([]byte, longEntrySize)
	le.PutUint16(b, index)
	b[3] = kind << 1
	le.PutUint16(b[4:], testQP)
	return b
}

func (r *rig) write(sub int, entry []byte) {
	entries := r.cq.subs[sub].entries
	count := 2 * r.produced[sub]
	r.produced[sub]++
	slot := kernel.Bytes(asLongEntry(&entries[count%len(entries)]))
	copy(slot, entry)
	slot[3] = slot[3]&^1 | byte(1-count/len(entries)%2)
}

func (r *rig) poll(n int) []driver.Completion {
	cs := make([]driver.Completion, n)
	n, err := r.cq.Poll(cs)
	require.NoError(r.tb, err)
	return cs[:n]
}

// transfer posts a request of one buffer.
func (q *sendQueue) transfer(id uint64, op driver.Op, flags driver.Flags, local driver.SGE, remote driver.Target) error {
	return q.Post(&driver.Request{ID: id, Op: op, Flags: flags, Local: []driver.SGE{local}, Len: local.Len,
		Remote: remote})
}

// inline posts a request that carries its data.
func (q *sendQueue) inline(id uint64, op driver.Op, data []byte, flags driver.Flags) error {
	return q.Post(&driver.Request{ID: id, Op: op, Flags: flags, Inline: data, Len: uint32(len(data))})
}
