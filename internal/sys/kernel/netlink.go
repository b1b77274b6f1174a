package kernel

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"syscall"
)

// The framing of netlink, which is the same for every family.
const (
	messageHeaderSize = 16
	attrHeaderSize    = 4
	netlinkAlign      = 4
	messageError      = 2
	messageDone       = 3
	attrTypeMask      = 0x3fff
)

var (
	native       = binary.NativeEndian
	errMalformed = errors.New("malformed netlink reply")
)

// An attrID is one of abi's NldevAttr constants.
type attrID uint16

// netlinkAttrs are the attributes of one message.
type netlinkAttrs map[attrID][]byte

func (a netlinkAttrs) text(id attrID) string {
	text, _, _ := bytes.Cut(a[id], []byte{0})
	return string(text)
}

// number reads an integer of any width. An absent one is zero.
func (a netlinkAttrs) number(id attrID) uint64 {
	var word [8]byte
	copy(word[:], a[id])
	return binary.LittleEndian.Uint64(word[:])
}

func textAttr(text string) []byte { return append([]byte(text), 0) }

func indexAttr(index int) []byte { return native.AppendUint32(nil, uint32(index)) }

func aligned(n int) int { return (n + netlinkAlign - 1) &^ (netlinkAlign - 1) }

func encodeMessage(kind, flags uint16, attrs netlinkAttrs) []byte {
	var header [messageHeaderSize]byte
	b := header[:]
	for id, value := range attrs {
		b = native.AppendUint16(b, uint16(attrHeaderSize+len(value)))
		b = native.AppendUint16(b, uint16(id))
		b = append(b, value...)
		b = append(b, make([]byte, aligned(len(b))-len(b))...)
	}
	native.PutUint32(b, uint32(len(b)))
	native.PutUint16(b[4:], kind)
	native.PutUint16(b[6:], flags)
	return b
}

// decodeMessages parses one datagram. An acknowledgement or the end of a dump
// makes it the last.
func decodeMessages(b []byte) (messages []netlinkAttrs, last bool, err error) {
	bodies, last, failure := splitMessages(b)
	for _, body := range bodies {
		attrs, err := decodeAttrs(body)
		if err != nil {
			return nil, false, err
		}
		messages = append(messages, attrs)
	}
	return messages, last, failure
}

func splitMessages(b []byte) (bodies [][]byte, last bool, err error) {
	for len(b) > 0 {
		if len(b) < messageHeaderSize {
			return nil, false, errMalformed
		}
		size := uint64(native.Uint32(b))
		if size < messageHeaderSize || size > uint64(len(b)) {
			return nil, false, errMalformed
		}
		body := b[messageHeaderSize:size]
		if kind := native.Uint16(b[4:]); kind == messageError || kind == messageDone {
			return bodies, true, decodeErrno(body)
		}
		bodies = append(bodies, body)
		b = b[min(aligned(int(size)), len(b)):]
	}
	return bodies, false, nil
}

func decodeErrno(body []byte) error {
	if len(body) < 4 {
		return errMalformed
	}
	if code := int32(native.Uint32(body)); code < 0 {
		return syscall.Errno(-int64(code))
	}
	return nil
}

func decodeAttrs(b []byte) (netlinkAttrs, error) {
	attrs := netlinkAttrs{}
	if err := eachAttr(b, func(id attrID, value []byte) { attrs[id] = value }); err != nil {
		return nil, err
	}
	return attrs, nil
}

// table decodes an attribute that holds a list of entries, each with attributes of its own.
func (a netlinkAttrs) table(id attrID) (entries []netlinkAttrs, err error) {
	malformed := eachAttr(a[id], func(_ attrID, value []byte) {
		entry, failed := decodeAttrs(value)
		entries, err = append(entries, entry), cmp.Or(err, failed)
	})
	return entries, cmp.Or(malformed, err)
}

func eachAttr(b []byte, visit func(attrID, []byte)) error {
	for len(b) > 0 {
		if len(b) < attrHeaderSize {
			return errMalformed
		}
		size := int(native.Uint16(b))
		if size < attrHeaderSize || size > len(b) {
			return errMalformed
		}
		visit(attrID(native.Uint16(b[2:])&attrTypeMask), b[attrHeaderSize:size])
		b = b[min(aligned(size), len(b)):]
	}
	return nil
}
