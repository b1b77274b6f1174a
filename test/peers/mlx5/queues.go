package mlx5

import (
	"encoding/binary"
	"math/bits"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
)

// The device's side of the queues. Offsets are written out here, so that they
// owe nothing to internal/sys/abi.
const (
	segmentSize = 16
	blockSize   = 64
	counterSize = 4
	recordSize  = 2 * counterSize
	linkOffset  = 2 // in an entry of an SRQ
)

var be = binary.BigEndian

func powerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }

// A cqeOpcode says what kind of entry a CQE is.
type cqeOpcode uint8

const (
	cqeSent          cqeOpcode = 0
	cqeWriteImm      cqeOpcode = 1
	cqeSend          cqeOpcode = 2
	cqeSendImm       cqeOpcode = 3
	cqeSendInvalid   cqeOpcode = 4
	cqeResize        cqeOpcode = 5
	cqeSendFailed    cqeOpcode = 13
	cqeReceiveFailed cqeOpcode = 14
)

// A cqe is a completion entry.
type cqe [64]byte

func (e *cqe) setOpcode(op cqeOpcode)            { e[63] = byte(op) << 4 }
func (e *cqe) setLength(n uint32)                { be.PutUint32(e[44:], n) }
func (e *cqe) setSyndrome(syndrome, vendor byte) { e[55], e[54] = syndrome, vendor }
func (e *cqe) setCounter(n uint16)               { be.PutUint16(e[60:], n) }

// setOwner names the queue by its QP and, with CQE version 1, by its user
// index, or else by its SRQ. The byte before each number stays as it is.
func (e *cqe) setOwner(qp, indexOrSRQ uint32) {
	be.PutUint32(e[32:], uint32(e[32])<<24|indexOrSRQ)
	be.PutUint32(e[56:], uint32(e[56])<<24|qp)
}

type cq struct {
	object       *pretend.Object
	ring, record []byte
	stride       int
	produced     uint32
}

func (q *cq) entries() int { return len(q.ring) / q.stride }

// unpolled counts the entries that the doorbell record has not freed.
func (q *cq) unpolled() int { return int((q.produced - be.Uint32(q.record)) & 0xffffff) }

func (q *cq) push(e cqe) {
	const owner = 1
	n, entries := int(q.produced), q.entries()
	if n&entries != 0 {
		e[63] |= owner
	}
	copy(q.ring[(n%entries+1)*q.stride-len(e):], e[:])
	q.produced++
}

// resize ends the old ring with a marker and goes on in the new one.
func (q *cq) resize(ring []byte) {
	var marker cqe
	marker.setOpcode(cqeResize)
	q.push(marker)
	q.ring = ring
}

type qp struct {
	number, userIndex          uint32
	sendRing, recvRing, record []byte
	recvStride                 int

	fetched  uint16 // blocks of the send ring
	received uint16
}

func (q *qp) recvCounter() uint16 { return be.Uint16(q.record[2:]) }
func (q *qp) sendCounter() uint16 { return be.Uint16(q.record[6:]) }

// block returns the block of the send ring that a counter names.
func (q *qp) block(counter uint16) []byte {
	return q.sendRing[int(counter)*blockSize&(len(q.sendRing)-1):][:blockSize]
}

// recvEntry returns the entry of the receive ring that a counter names.
func (q *qp) recvEntry(counter uint16) []byte {
	return q.recvRing[int(counter)*q.recvStride&(len(q.recvRing)-1):][:q.recvStride]
}

// A wqe is what the device needs of a request to complete it.
type wqe struct {
	counter   uint16
	size      uint16
	opcode    byte
	signalled bool
}

// fetch takes the next request that the doorbell record announces.
func (q *qp) fetch() (w wqe, ok bool) {
	const wantsCQE, segmentsMask = 8, 0x3f
	if q.fetched == q.sendCounter() {
		return w, false
	}
	control := q.block(q.fetched)
	w = wqe{counter: q.fetched, opcode: control[3], signalled: control[11]&wantsCQE != 0}
	w.size = uint16(control[7]&segmentsMask) * segmentSize
	q.fetched += max(1, (w.size+blockSize-1)/blockSize)
	return w, true
}

// sent makes e the entry of a request.
func (c *card) sent(e *cqe, q *qp, w wqe) {
	e[56] = w.opcode
	e.setCounter(w.counter)
	e.setOwner(q.number, q.userIndex*uint32(c.cqeVersion))
}

// received makes e the entry of the QP's next receive.
func (c *card) received(e *cqe, q *qp) {
	e.setCounter(q.received)
	e.setOwner(q.number, q.userIndex*uint32(c.cqeVersion))
	q.received++
}

type srq struct {
	number, userIndex uint32
	ring, record      []byte
	stride            int

	head, taken uint16
}

func (s *srq) counter() uint16 { return be.Uint16(s.record[2:]) }

func (s *srq) entry(index uint16) []byte { return s.ring[int(index)*s.stride:][:s.stride] }

// take follows the ring's list to the next receive.
func (s *srq) take() uint16 {
	index := s.head
	s.head = be.Uint16(s.entry(index)[linkOffset:])
	s.taken++
	return index
}

// shared makes e the entry of a receive that q took from s.
func (c *card) shared(e *cqe, q *qp, s *srq, index uint16, xrc bool) {
	e.setCounter(index)
	switch {
	case c.cqeVersion == 0:
		e.setOwner(q.number, s.number)
	case xrc:
		e.setOwner(q.number, s.userIndex)
	default:
		e.setOwner(q.number, q.userIndex)
	}
}
