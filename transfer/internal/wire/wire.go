// Package wire is the protocol of package transfer's connections, which docs/transfer-protocol.md specifies.
// It checks the form of what it reads. Whether a frame makes sense is for its receiver to check.
package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// The limits of the protocol.
const (
	MaxData  = 128 << 10 // bytes of a read, a write or a chunk
	MaxName  = 255       // bytes of a segment's name
	MaxRails = 32
	MaxLanes = 4 * MaxRails // that one side of a connection has open
	MaxCalls = 128          // requests that wait for their replies

	// A message may start while fewer messages and fewer bytes than these have not been consumed.
	WindowMessages = 64
	WindowBytes    = 4 << 20

	maxPayload = MaxData + 512
)

// Version is the newest version of the protocol that this release speaks.
const Version = 1

const magic = "goverbs-transfer"

// ErrProtocol is matched by every error about what a peer has sent.
var ErrProtocol = errors.New("protocol violation")

// Violation returns an error that matches ErrProtocol.
func Violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}

// Preamble is what each side sends first.
func Preamble() []byte { return append([]byte(magic), Version) }

// ReadPreamble takes any version from 1 on, since a newer peer speaks the lower of the two.
func ReadPreamble(r io.Reader) error {
	var got [len(magic) + 1]byte
	if _, err := io.ReadFull(r, got[:]); err != nil {
		return err
	}
	if !bytes.HasPrefix(got[:], []byte(magic)) || got[len(magic)] == 0 {
		return Violation("the peer is no transfer engine: it starts with %q", got[:])
	}
	return nil
}

// A Frame is a request, a reply or an announcement.
type Frame struct {
	Kind    Kind
	Status  Status // of a reply
	Call    uint32 // pairs a reply with its request
	Payload []byte
}

const headerSize = 10

// Append appends the frame.
func (f Frame) Append(b []byte) []byte {
	b = append(b, byte(f.Kind), byte(f.Status))
	b = binary.BigEndian.AppendUint32(b, f.Call)
	b = binary.BigEndian.AppendUint32(b, uint32(len(f.Payload)))
	return append(b, f.Payload...)
}

// ReadFrame reads one frame.
func ReadFrame(r io.Reader) (Frame, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return Frame{}, err
	}
	f := Frame{Kind: Kind(header[0]), Status: Status(header[1]), Call: binary.BigEndian.Uint32(header[2:])}
	length := binary.BigEndian.Uint32(header[6:])
	if length > maxPayload {
		return f, Violation("a frame has %d bytes, and the limit is %d", length, maxPayload)
	}
	f.Payload = make([]byte, length)
	_, err := io.ReadFull(r, f.Payload)
	return f, err
}

// Pack returns a payload: a body, or a slice of them, and the bytes that follow it.
func Pack[T Body | []Rail | []Key](body T, tail []byte) []byte {
	// Every body has a fixed size.
	payload, _ := binary.Append(make([]byte, 0, binary.Size(body)+len(tail)), binary.BigEndian, body)
	return append(payload, tail...)
}

// Unpack takes a payload apart.
func Unpack[T Body](payload []byte) (body T, tail []byte, err error) {
	n, err := binary.Decode(payload, binary.BigEndian, &body)
	if err != nil {
		return body, nil, Violation("a payload of %d bytes is too short for a %T", len(payload), body)
	}
	return body, payload[n:], nil
}

// UnpackList reads one item for each of at most MaxRails rails.
func UnpackList[T Rail | Key](tail []byte) ([]T, error) {
	size := binary.Size(new(T))
	if len(tail)%size != 0 || len(tail)/size > MaxRails {
		return nil, Violation("%d bytes are no list of up to %d items of %d", len(tail), MaxRails, size)
	}
	list := make([]T, len(tail)/size)
	_, err := binary.Decode(tail, binary.BigEndian, list)
	return list, err
}
