package uverbs

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/goverbs/goverbs/internal/ibta"
)

// An Endpoint is what a peer needs to reach a QP. Send it by any means, in
// binary or text form, or fill one in from what a program on another library
// sends: Type, QP, PSN and an address are enough.
type Endpoint struct {
	Type QPType
	GID  netip.Addr
	LID  uint16
	QP   uint32
	PSN  uint32 // of the first packet that the QP sends
	MTU  int    // zero if unknown

	QKey  uint32
	DCKey uint64

	MaxInboundReads Optional[int]
}

// Path returns the path to the endpoint, for [PD.CreateAH].
func (e Endpoint) Path() Path { return Path{GID: e.GID, LID: e.LID} }

// Dest addresses requests to the endpoint, through an AH for its Path.
func (e Endpoint) Dest(ah *AH) Dest { return Dest{AH: ah, QP: e.QP, QKey: e.QKey, DCKey: e.DCKey} }

func (e Endpoint) check() error {
	if !e.Type.known() {
		return faultf(ErrInvalid, "the endpoint's %s is unknown", e.Type)
	}
	if _, ok := ibta.EncodeMTU(e.MTU); !ok && e.MTU != 0 {
		return faultf(ErrInvalid, "the endpoint's MTU is %d, and must be 256, 512, 1024, 2048 or 4096", e.MTU)
	}
	return cmp.Or(
		inRange("the endpoint's QP", int(e.QP), 0, max24),
		inRange("the endpoint's PSN", int(e.PSN), 0, max24),
		inRange("the endpoint's MaxInboundReads", e.MaxInboundReads.value, 0, math.MaxUint8))
}

// endpointWire is version 1 of the binary form, in network byte order.
type endpointWire struct {
	Version, Type   uint8
	GID             [16]byte // zero if there is none; IPv4 is mapped
	LID, MTU        uint16
	QP, PSN, QKey   uint32
	DCKey           uint64
	MaxInboundReads uint16 // absentReads if absent
}

const (
	// EndpointSize is the length of an Endpoint in binary form.
	EndpointSize = 44

	endpointVersion = 1
	absentReads     = math.MaxUint16
)

// AppendBinary appends the binary form, whose first byte is its version.
func (e Endpoint) AppendBinary(b []byte) ([]byte, error) {
	if err := e.check(); err != nil {
		return b, failure("marshal", subject("Endpoint"), err)
	}
	return binary.Append(b, binary.BigEndian, endpointWire{
		endpointVersion, uint8(e.Type), e.GID.As16(), e.LID, uint16(e.MTU), e.QP, e.PSN, e.QKey, e.DCKey,
		uint16(e.MaxInboundReads.Or(absentReads)),
	})
}

// MarshalBinary returns what AppendBinary appends.
func (e Endpoint) MarshalBinary() ([]byte, error) {
	return e.AppendBinary(make([]byte, 0, EndpointSize))
}

// UnmarshalBinary reads what MarshalBinary wrote. On an error e is unchanged.
func (e *Endpoint) UnmarshalBinary(b []byte) error {
	var w endpointWire
	_, err := binary.Decode(b, binary.BigEndian, &w)
	parsed := Endpoint{Type: QPType(w.Type), GID: addrOf(w.GID), LID: w.LID, QP: w.QP, PSN: w.PSN, MTU: int(w.MTU),
		QKey: w.QKey, DCKey: w.DCKey}
	if w.MaxInboundReads != absentReads {
		parsed.MaxInboundReads = Set(int(w.MaxInboundReads))
	}
	return e.set(parsed, cmp.Or(checkFormat(b, endpointVersion, EndpointSize), err))
}

func (e *Endpoint) set(parsed Endpoint, err error) error {
	if err = cmp.Or(err, parsed.check()); err != nil {
		return failure("unmarshal", subject("Endpoint"), err)
	}
	if parsed.GID == netip.IPv6Unspecified() {
		parsed.GID = netip.Addr{}
	}
	*e = parsed
	return nil
}

// String returns the text form.
func (e Endpoint) String() string {
	reads := ""
	if n, ok := e.MaxInboundReads.Get(); ok {
		reads = strconv.Itoa(n)
	}
	return fmt.Sprintf("v1,type=%s,gid=%s,lid=%d,qp=%d,psn=%d,mtu=%d,qkey=%#x,dckey=%#x,reads=%s",
		e.Type, addrOf(e.GID.As16()), e.LID, e.QP, e.PSN, e.MTU, e.QKey, e.DCKey, reads)
}

// MarshalText returns one line without spaces, such as
// "v1,type=RC,gid=192.0.2.1,lid=0,qp=17,psn=5,mtu=1024,qkey=0x0,dckey=0x0,reads=16".
func (e Endpoint) MarshalText() ([]byte, error) {
	if err := e.check(); err != nil {
		return nil, failure("marshal", subject("Endpoint"), err)
	}
	return []byte(e.String()), nil
}

// UnmarshalText reads what MarshalText wrote, in any case, with the fields in
// any order and with white space around them. On an error e is unchanged.
func (e *Endpoint) UnmarshalText(text []byte) error {
	f := newTextFields(text)
	name, address := f.text("type"), f.text("gid")
	kind := slices.IndexFunc(transports[:], func(t transport) bool { return strings.EqualFold(t.name, name) })
	if kind < 0 {
		f.refuse("type", name)
	}
	gid, err := netip.ParseAddr(address)
	if err != nil {
		f.refuse("gid", address)
	}
	parsed := Endpoint{
		Type: QPType(kind), GID: plain(gid), LID: uint16(f.number("lid", 16)),
		QP: uint32(f.number("qp", 32)), PSN: uint32(f.number("psn", 32)), MTU: int(f.number("mtu", 16)),
		QKey: uint32(f.number("qkey", 32)), DCKey: f.number("dckey", 64),
	}
	if reads := f.text("reads"); reads != "" {
		parsed.MaxInboundReads = Set(int(f.parse("reads", reads, 8)))
	}
	return e.set(parsed, f.end())
}
