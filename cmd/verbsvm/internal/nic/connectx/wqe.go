package connectx

import (
	"errors"
	"fmt"
	"slices"
)

// An operation is the opcode of a send WQE.
type operation byte

const (
	opNop            operation = 0x00
	opSendInvalidate operation = 0x01
	opWrite          operation = 0x08
	opWriteImmediate operation = 0x09
	opSend           operation = 0x0a
	opSendImmediate  operation = 0x0b
	opLSO            operation = 0x0e
	opRead           operation = 0x10
	opCompareSwap    operation = 0x11
	opFetchAdd       operation = 0x12
	opUMR            operation = 0x25
)

func (op operation) atomic() bool  { return op == opCompareSwap || op == opFetchAdd }
func (op operation) fetches() bool { return op == opRead || op.atomic() }
func (op operation) remote() bool  { return op == opWrite || op == opWriteImmediate || op.fetches() }

// allows reports whether a transport has an operation.
func (s service) allows(op operation) bool {
	connected := s.reliable() || s == serviceUC
	switch op {
	case opNop:
		return true
	case opSend:
		return s != serviceUMR
	case opSendImmediate:
		return connected || s == serviceUD
	case opWrite, opWriteImmediate, opSendInvalidate:
		return connected
	case opRead, opCompareSwap, opFetchAdd:
		return s.reliable()
	case opUMR:
		return connected || s == serviceUMR
	case opLSO:
		return s == serviceRawSQ
	}
	return false
}

// A header is the first 8 bytes of a send WQE, which are also its doorbell.
type header uint64

func readHeader(b []byte) header { return header(be.Uint64(b)) }

func (h header) modifier() byte       { return byte(h >> 56) }
func (h header) index() uint16        { return uint16(h >> 40) }
func (h header) operation() operation { return operation(h >> 32) }
func (h header) qp() uint32           { return uint32(h) >> 8 }
func (h header) segments() int        { return int(h & 0x3f) }
func (h header) blocks() uint16 {
	return uint16(roundUp(uint64(h.segments())*segmentSize, entrySize) / entrySize)
}

// The rest of the control segment, and the other segments.
const (
	controlFlags     = 11
	controlImmediate = 12
	flagSolicited    = 0x02
	flagSignaled     = 0x08
	flagsFence       = 0xe0

	addressVectorSize = 48
	inlineFlag        = 1 << 31
	inlineHeaderSize  = 4
	maxReadSegments   = 30
	atomicSize        = 8

	ethernetFlags, ethernetMSS, ethernetInlineSize, ethernetInline = 4, 6, 12, 14
)

// A wqe is a send WQE taken apart.
type wqe struct {
	header
	flags     byte
	immediate uint32 // or the key to invalidate or rewrite

	srq      uint32 // XRC
	address  record // UD and DC
	ethernet []byte // raw packets: the fixed part of the segment
	remote   segment
	swap     uint64 // or the addend
	compare  uint64
	umr      record // the control part and the key's context
	table    []byte // a UMR's inline translation table

	data   []source
	length uint64
}

// A source is a data segment, or inline bytes.
type source struct {
	segment
	inline []byte
}

func (w *wqe) hasInline() bool {
	return slices.ContainsFunc(w.data, func(s source) bool { return s.inline != nil })
}

// A cursor walks the segments of a WQE. Past the end it gives zeros.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) take(n int) []byte {
	n = int(roundUp(uint64(n), segmentSize))
	if n > len(c.rest) {
		c.rest, c.short = nil, true
		return make([]byte, n)
	}
	b := c.rest[:n]
	c.rest = c.rest[n:]
	return b
}

// parseWQE takes apart a WQE of at least one segment. An error means that no
// correct provider would have posted it.
func parseWQE(s service, b []byte) (*wqe, error) {
	c := cursor{rest: b}
	control := c.take(segmentSize)
	w := &wqe{header: readHeader(control), flags: control[controlFlags], immediate: be.Uint32(control[controlImmediate:])}
	op := w.operation()
	switch {
	case !s.allows(op) || w.modifier() != 0:
		return nil, fmt.Errorf("opcode %#x with modifier %#x is not one of this transport", op, w.modifier())
	case op == opNop:
		return w, nil
	case op == opUMR:
		w.parseUMR(&c)
	default:
		w.parseTransport(s, &c)
	}
	if err := w.parseData(&c); err != nil {
		return nil, err
	}
	if c.short {
		return nil, fmt.Errorf("%d segments are too few for what the WQE holds", w.segments())
	}
	return w, w.check()
}

func (w *wqe) parseUMR(c *cursor) {
	w.umr = c.take(umrControlSize + contextSize)
	if w.umr.is(umrInline) {
		w.table = c.take(int(w.umr.get(umrTableSize)) * segmentSize)
		c.rest = nil
	}
}

func (w *wqe) parseTransport(s service, c *cursor) {
	switch s {
	case serviceXRC:
		w.srq = be.Uint32(c.take(segmentSize))
	case serviceUD, serviceDCI:
		w.address = c.take(addressVectorSize)
	case serviceRawSQ:
		size := int(record(c.rest).get(field{8 * ethernetInlineSize, 16}))
		w.ethernet = c.take(ethernetInline + size)
		w.length = uint64(size)
	}
	if w.operation().remote() {
		b := c.take(segmentSize)
		w.remote = segment{addr: be.Uint64(b), key: be.Uint32(b[8:])}
	}
	if w.operation().atomic() {
		b := c.take(segmentSize)
		w.swap, w.compare = be.Uint64(b), be.Uint64(b[8:])
	}
}

func (w *wqe) parseData(c *cursor) error {
	for len(c.rest) > 0 {
		var s source
		switch count := be.Uint32(c.rest); {
		case count == 0:
			return errors.New("a data segment has length 0, which the device reads as 2 GiB")
		case count <= inlineFlag-1:
			s.segment = readSegment(c.take(segmentSize))
		case count&^inlineFlag > maxSendWQE:
			return fmt.Errorf("%d bytes of inline data", count&^inlineFlag)
		default:
			s.length = uint64(count &^ inlineFlag)
			s.inline = c.take(inlineHeaderSize + int(s.length))[inlineHeaderSize:][:s.length]
		}
		w.data, w.length = append(w.data, s), w.length+s.length
	}
	w.remote.length = w.length
	return nil
}

func (w *wqe) check() error {
	switch op := w.operation(); {
	case op.fetches() && w.hasInline():
		return errors.New("a read or atomic has inline data")
	case op == opRead && len(w.data) > maxReadSegments:
		return fmt.Errorf("a read has %d data segments, but the device takes %d", len(w.data), maxReadSegments)
	case op.atomic() && (len(w.data) != 1 || w.length != atomicSize):
		return fmt.Errorf("an atomic has %d bytes in %d data segments instead of 8 in one", w.length, len(w.data))
	case w.address != nil && !w.address.is(avExtended):
		return errors.New("the address vector is not marked as extended")
	case op == opUMR && !w.umr.is(umrInline) && w.length < w.umr.get64(umrTableSize)*segmentSize:
		return errors.New("a UMR points to less than its translation table")
	case op == opUMR && w.length > maxCommandSize:
		return fmt.Errorf("a UMR points to a table of %d bytes", w.length)
	}
	return nil
}
