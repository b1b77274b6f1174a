package connectx

import (
	"errors"
	"fmt"
	"slices"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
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

// generic returns the engine's name for an operation, which is OpVendor if it has none.
func (op operation) generic() engine.Op { return genericOps[op] }

var genericOps = map[operation]engine.Op{
	opSend:           engine.OpSend,
	opSendImmediate:  engine.OpSendImmediate,
	opSendInvalidate: engine.OpSendInvalidate,
	opWrite:          engine.OpWrite,
	opWriteImmediate: engine.OpWriteImmediate,
	opRead:           engine.OpRead,
	opCompareSwap:    engine.OpCompareSwap,
	opFetchAdd:       engine.OpFetchAdd,
}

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
	return uint16(kit.RoundUp(uint64(h.segments())*segmentSize, entrySize) / entrySize)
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

	ethernetFlags, ethernetMSS, ethernetInlineSize, ethernetInline = 4, 6, 12, 14
)

// A wqe is a send WQE taken apart. It implements [engine.WQE].
type wqe struct {
	header
	from    *qp
	flags   byte
	request engine.Request // Its Immediate is also the key that a UMR rewrites.
	// malformed, if not nil, says why no correct provider would have posted the WQE.
	malformed error

	srq      uint32 // XRC
	address  record // UD and DC
	ethernet []byte // raw packets: the fixed part of the segment
	umr      record // the control part and the key's context
	table    []byte // a UMR's inline translation table

	route route // set once the WQE is on its way
}

func (w *wqe) hasInline() bool {
	return slices.ContainsFunc(w.request.Local, func(s engine.Source) bool { return s.Inline != nil })
}

// A cursor walks the segments of a WQE. Past the end it gives zeros.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) take(n int) []byte {
	n = int(kit.RoundUp(uint64(n), segmentSize))
	if n > len(c.rest) {
		c.rest, c.short = nil, true
		return make([]byte, n)
	}
	b := c.rest[:n]
	c.rest = c.rest[n:]
	return b
}

// parseWQE takes apart a WQE of at least one segment.
func parseWQE(q *qp, b []byte) *wqe {
	c := cursor{rest: b}
	control := c.take(segmentSize)
	w := &wqe{header: readHeader(control), from: q, flags: control[controlFlags]}
	w.request.Immediate = be.Uint32(control[controlImmediate:])
	w.request.Solicited = w.flags&flagSolicited != 0
	w.malformed = w.parseSegments(q.service, &c)
	if w.malformed == nil && q.service != serviceRawSQ {
		w.request.Op = w.operation().generic()
	}
	return w
}

func (w *wqe) parseSegments(s service, c *cursor) error {
	switch op := w.operation(); {
	case !s.allows(op) || w.modifier() != 0:
		return fmt.Errorf("opcode %#x with modifier %#x is not one of this transport", op, w.modifier())
	case op == opNop:
		return nil
	case op == opUMR:
		w.parseUMR(c)
	default:
		w.parseTransport(s, c)
	}
	if err := w.parseData(c); err != nil {
		return err
	}
	if c.short {
		return fmt.Errorf("%d segments are too few for what the WQE holds", w.segments())
	}
	return w.check()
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
		w.request.QKey = w.address.get(avQKey)
	case serviceRawSQ:
		size := int(record(c.rest).get(field{8 * ethernetInlineSize, 16}))
		w.ethernet = c.take(ethernetInline + size)
	}
	if w.operation().generic().Remote() {
		b := c.take(segmentSize)
		w.request.RemoteAddr, w.request.RemoteKey = be.Uint64(b), be.Uint32(b[8:])
	}
	if w.operation().generic().Atomic() {
		b := c.take(segmentSize)
		w.request.Swap, w.request.Compare = be.Uint64(b), be.Uint64(b[8:])
	}
}

func (w *wqe) parseData(c *cursor) error {
	for len(c.rest) > 0 {
		var s engine.Source
		switch count := be.Uint32(c.rest); {
		case count == 0:
			return errors.New("a data segment has length 0, which the device reads as 2 GiB")
		case count <= inlineFlag-1:
			s.Segment = readSegment(c.take(segmentSize))
		case count&^inlineFlag > maxSendWQE:
			return fmt.Errorf("%d bytes of inline data", count&^inlineFlag)
		default:
			s.Length = uint64(count &^ inlineFlag)
			s.Inline = c.take(inlineHeaderSize + int(s.Length))[inlineHeaderSize:][:s.Length]
		}
		w.request.Local = append(w.request.Local, s)
	}
	return nil
}

func (w *wqe) check() error {
	length, count := w.request.Length(), len(w.request.Local)
	switch op := w.operation(); {
	case op.generic().Fetches() && w.hasInline():
		return errors.New("a read or atomic has inline data")
	case op == opRead && count > maxReadSegments:
		return fmt.Errorf("a read has %d data segments, but the device takes %d", count, maxReadSegments)
	case op.generic().Atomic() && (count != 1 || length != engine.AtomicSize):
		return fmt.Errorf("an atomic has %d bytes in %d data segments instead of 8 in one", length, count)
	case w.address != nil && !w.address.is(avExtended):
		return errors.New("the address vector is not marked as extended")
	case op == opUMR && !w.umr.is(umrInline) && length < w.umr.get64(umrTableSize)*segmentSize:
		return errors.New("a UMR points to less than its translation table")
	case op == opUMR && length > maxCommandSize:
		return fmt.Errorf("a UMR points to a table of %d bytes", length)
	}
	return nil
}
