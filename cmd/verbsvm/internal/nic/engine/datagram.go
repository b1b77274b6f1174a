package engine

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
)

// OwnQKey is the bit of a request's Q_Key that stands for the Q_Key of the sending QP.
const OwnQKey = 1 << 31

// sendDatagram delivers a UD message to whoever will have it, and reports whether anyone did.
func (m *Message) sendDatagram() (delivered bool) {
	qkey := m.QKey
	if qkey&OwnQKey != 0 {
		qkey = m.From.QKey
	}
	m.From.engine.Sent.add(1, m.Length())
	for _, m.Target = range m.WQE.Route() {
		to := m.QP
		if to.Transport != UD || !to.Receiving() || to.QKey != qkey {
			continue
		}
		if r, ok := to.takeReceive(m); ok {
			to.engine.Received.add(1, m.Length())
			to.Deliver(r, append(kit.Pieces{m.Header}, m.local...))
			delivered = true
		}
	}
	return delivered
}

// Sizes of a datagram's headers.
const (
	// GRHSize is that of the global route header, for which every UD receive leaves room.
	GRHSize = 40
	// TransportHeadersSize covers the base and datagram headers, and the invariant CRC.
	TransportHeadersSize = 12 + 8 + 4
)

// A GlobalRoute is the network layer of a message: a global route header, or with RoCE v2 an IP header.
type GlobalRoute struct {
	Source, Destination        netip.Addr
	RoCEv2                     bool
	Class, HopLimit, FlowLabel uint32
}

// OverIPv4 reports whether the message travels in IPv4 packets.
func (r GlobalRoute) OverIPv4() bool { return r.RoCEv2 && r.Source.Is4In6() }

// Header returns the [GRHSize] bytes that precede a received datagram of some length.
// An IPv4 header takes the second half.
func (r GlobalRoute) Header(length uint64) []byte {
	const (
		protocolIB, protocolUDP = 0x1b, 17
		udpSize, ipv4Size       = 8, 20
		dontFragment            = 0x4000
		ipv4Checksum            = 10
	)
	be := binary.BigEndian
	payload, protocol := uint16(kit.RoundUp(length, 4)+TransportHeadersSize), byte(protocolIB)
	if r.RoCEv2 {
		payload, protocol = payload+udpSize, protocolUDP
	}
	source, destination := r.Source.As16(), r.Destination.As16()
	if !r.OverIPv4() {
		start := be.AppendUint16(be.AppendUint32(nil, 6<<28|r.Class<<20|r.FlowLabel), payload)
		return slices.Concat(start, []byte{protocol, byte(r.HopLimit)}, source[:], destination[:])
	}
	ip := be.AppendUint16([]byte{4<<4 | ipv4Size/4, byte(r.Class)}, ipv4Size+payload)
	ip = be.AppendUint32(ip, dontFragment) // The identification is zero.
	ip = slices.Concat(ip, []byte{byte(r.HopLimit), protocol, 0, 0}, source[12:], destination[12:])
	be.PutUint16(ip[ipv4Checksum:], kit.Checksum(ip))
	return append(make([]byte, GRHSize-ipv4Size), ip...)
}
