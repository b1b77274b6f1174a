package uverbs

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/goverbs/goverbs/internal/driver"
)

// A RemoteKey is an rkey. It opens registered memory or a window to a peer.
type RemoteKey uint32

// A Remote describes memory of a peer: an address, a length and a key. Whoever
// has it, and a QP connected to the peer, has the rights of the registration.
// The zero Remote is valid for requests of length zero.
type Remote struct {
	addr   uint64
	length int
	key    RemoteKey
}

// The lengths of a Remote that describes nothing, which say why.
const (
	outOfRange = -1
	ofClosedMR = -2
)

// NewRemote builds a descriptor from the numbers that a peer on another
// library sends. One that is negative or wraps around is an error when used.
func NewRemote(addr uint64, length int, key RemoteKey) Remote {
	if length < 0 || length > 0 && addr+uint64(length-1) < addr {
		length = outOfRange
	}
	return Remote{addr, length, key}
}

// Addr returns the address of the first byte.
func (r Remote) Addr() uint64 { return r.addr }

// Len returns the length in bytes, which is zero for a section out of range.
func (r Remote) Len() int { return max(r.length, 0) }

// Key returns the key.
func (r Remote) Key() RemoteKey { return r.key }

// Section returns length bytes from offset within r. A section out of range is
// an error when it is posted or marshalled.
func (r Remote) Section(offset, length int) Remote {
	section := Remote{r.addr + uint64(offset), outOfRange, r.key}
	if offset|length >= 0 && offset <= r.length-length {
		section.length = length
	}
	return section
}

func (r Remote) target() driver.Target { return driver.Target{Addr: r.addr, Key: uint32(r.key)} }

// check says why r cannot take a request of so many bytes.
func (r Remote) check(bytes int) error {
	switch {
	case r.length == ofClosedMR:
		return faultf(ErrClosed, "the remote descriptor was taken from an MR that was closed, or from a section "+
			"older than its re-registration")
	case r.length < 0:
		return faultf(ErrOutOfRange, "the remote section at address %#x lies outside the memory it was taken from",
			r.addr)
	case bytes > r.length:
		return faultf(ErrOutOfRange, "the request has %d bytes, and the remote section %d", bytes, r.length)
	}
	return nil
}

// RemoteSize is the length of a Remote in binary form.
const RemoteSize = 1 + 8 + 8 + 4

const remoteVersion = 1

// AppendBinary appends a version byte, then the address, the length and the
// key, in network byte order.
func (r Remote) AppendBinary(b []byte) ([]byte, error) {
	if err := r.check(0); err != nil {
		return b, failure("marshal", subject("Remote"), err)
	}
	b = binary.BigEndian.AppendUint64(append(b, remoteVersion), r.addr)
	b = binary.BigEndian.AppendUint64(b, uint64(r.length))
	return binary.BigEndian.AppendUint32(b, uint32(r.key)), nil
}

// MarshalBinary returns what AppendBinary appends.
func (r Remote) MarshalBinary() ([]byte, error) { return r.AppendBinary(make([]byte, 0, RemoteSize)) }

// UnmarshalBinary reads what MarshalBinary wrote. On an error r is unchanged.
func (r *Remote) UnmarshalBinary(b []byte) error {
	err := checkFormat(b, remoteVersion, RemoteSize)
	if err == nil {
		be := binary.BigEndian
		err = r.set(be.Uint64(b[1:]), be.Uint64(b[9:]), be.Uint32(b[17:]))
	}
	return failure("unmarshal", subject("Remote"), err)
}

func (r *Remote) set(addr, length uint64, key uint32) error {
	parsed := NewRemote(addr, int(length), RemoteKey(key))
	if length > math.MaxInt || parsed.length < 0 {
		return faultf(ErrOutOfRange, "%d bytes at address %#x do not fit the address space", length, addr)
	}
	*r = parsed
	return nil
}

const remoteText = "v1,addr=%#x,len=%d,key=%#x"

// String returns the text form.
func (r Remote) String() string { return fmt.Sprintf(remoteText, r.addr, r.length, uint32(r.key)) }

// MarshalText returns a form such as "v1,addr=0x1000,len=64,key=0x2a7".
func (r Remote) MarshalText() ([]byte, error) {
	if err := r.check(0); err != nil {
		return nil, failure("marshal", subject("Remote"), err)
	}
	return []byte(r.String()), nil
}

// UnmarshalText reads what MarshalText wrote, in any case, with the fields in
// any order and with white space around them. On an error r is unchanged.
func (r *Remote) UnmarshalText(text []byte) error {
	fields := newTextFields(text)
	addr, length, key := fields.number("addr", 64), fields.number("len", 64), fields.number("key", 32)
	err := fields.end()
	if err == nil {
		err = r.set(addr, length, uint32(key))
	}
	return failure("unmarshal", subject("Remote"), err)
}
