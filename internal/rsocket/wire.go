// Package rsocket implements version 1 of the rsockets stream protocol, the
// one librdmacm speaks, over an abstract [Link].
//
// Each side offers its peer one half of a receive ring at a time. The peer
// fills it with RDMA writes whose immediate data says how many bytes came.
// Every such message uses up a posted receive, so messages are rationed by
// credits. Offers are written into a small table in the sender's memory.
package rsocket

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// ErrProtocol is matched by every error that blames the peer's messages.
var ErrProtocol = errors.New("peer broke the rsockets protocol")

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}

// Buffer names memory that accepts RDMA writes.
type Buffer struct {
	Addr   uint64
	Key    uint32
	Length uint32
}

const bufferSize = 16

func parseBuffer(b []byte, order binary.ByteOrder) Buffer {
	return Buffer{Addr: order.Uint64(b), Key: order.Uint32(b[8:]), Length: order.Uint32(b[12:])}
}

func (b Buffer) put(dst []byte, order binary.ByteOrder) {
	order.PutUint64(dst, b.Addr)
	order.PutUint32(dst[8:], b.Key)
	order.PutUint32(dst[12:], b.Length)
}

func (b Buffer) check(what string) error {
	if b.Length == 0 {
		return violation("%s is empty", what)
	}
	if b.Addr > math.MaxUint64-uint64(b.Length) {
		return violation("%s of %d bytes at %#x wraps around", what, b.Length, b.Addr)
	}
	return nil
}

// Hello is the private data of a connection request and of its reply.
type Hello struct {
	// BigEndian asks for offers in big-endian order. The Hello itself always is.
	BigEndian bool
	// Extended makes two promises that librdmacm does not. Every orderly close
	// sends controlDisconnect, also once both directions have ended. And a
	// request that is refused for its MTU comes again with a smaller one.
	Extended bool
	// Credits is the number of data messages that may be sent at first.
	Credits uint16
	// Table takes offers. Its Length counts entries, not bytes.
	Table Buffer
	// First is the first offer, which stands for entry 0 of the table.
	First Buffer
}

const (
	version       = 1
	flagBigEndian = 1 << 0
	flagExtended  = 1 << 7 // ours; librdmacm ignores the flags that it does not know

	helloFlags   = 1
	helloCredits = 2
	helloTable   = 8
	helloFirst   = helloTable + bufferSize
	helloSize    = helloFirst + bufferSize

	// maxTableEntries is far above the two entries that librdmacm has.
	maxTableEntries = 1 << 10
)

// Marshal returns the wire form of h.
func (h Hello) Marshal() []byte {
	b := make([]byte, helloSize)
	b[0] = version
	if h.BigEndian {
		b[helloFlags] = flagBigEndian
	}
	if h.Extended {
		b[helloFlags] |= flagExtended
	}
	binary.BigEndian.PutUint16(b[helloCredits:], h.Credits)
	h.Table.put(b[helloTable:], binary.BigEndian)
	h.First.put(b[helloFirst:], binary.BigEndian)
	return b
}

// ParseHello decodes and checks a peer's private data, which may be padded.
func ParseHello(b []byte) (Hello, error) {
	if len(b) < helloSize {
		return Hello{}, violation("handshake has %d bytes, want %d", len(b), helloSize)
	}
	if b[0] != version {
		return Hello{}, violation("handshake has version %d, want %d: is the peer an rsockets program?", b[0], version)
	}
	h := Hello{
		BigEndian: b[helloFlags]&flagBigEndian != 0,
		Extended:  b[helloFlags]&flagExtended != 0,
		Credits:   binary.BigEndian.Uint16(b[helloCredits:]),
		Table:     parseBuffer(b[helloTable:], binary.BigEndian),
		First:     parseBuffer(b[helloFirst:], binary.BigEndian),
	}
	if err := h.check(); err != nil {
		return Hello{}, err
	}
	return h, nil
}

func (h Hello) check() error {
	if h.Credits == 0 {
		return violation("handshake grants no credits")
	}
	if n := h.Table.Length; n < segments || n > maxTableEntries {
		return violation("buffer table has %d entries, want %d to %d", n, segments, maxTableEntries)
	}
	table := Buffer{Addr: h.Table.Addr, Length: h.Table.Length * bufferSize}
	if err := table.check("buffer table"); err != nil {
		return err
	}
	return h.First.check("first buffer")
}

func (h Hello) order() binary.ByteOrder {
	if h.BigEndian {
		return binary.BigEndian
	}
	return binary.LittleEndian
}

// Message is the immediate data of a write: three bits of kind, then a value.
type Message uint32

type kind uint8

const (
	kindData    kind = 0 // the value is the number of bytes written
	kindGrant   kind = 4 // the value's low 16 bits are the new sequence limit
	kindControl kind = 7

	valueBits = 29
)

// Values of a control message.
const (
	controlDisconnect = 0
	controlKeepAlive  = 1
	controlShutdown   = 2
)

func message(k kind, value uint32) Message { return Message(uint32(k)<<valueBits | value) }

func (m Message) kind() kind    { return kind(m >> valueBits) }
func (m Message) value() uint32 { return uint32(m) & (1<<valueBits - 1) }
