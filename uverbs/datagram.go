package uverbs

import (
	"encoding/binary"
	"net/netip"

	"github.com/goverbs/goverbs/internal/driver"
)

// UDHeaderSize is the room that a receive on a UD QP needs before the payload.
// The device puts the packet's network header there.
const UDHeaderSize = 40

// Payload returns the message within the buffer of a receive: as many bytes as
// arrived, after the header on a UD QP. It is nil if there is no message, or
// buf is too short to be that buffer.
func (c *Completion) Payload(buf []byte) []byte {
	start := 0
	if c.raw.Flags&driver.HasHeaderRoom != 0 {
		start = UDHeaderSize
	}
	if c.raw.Op != driver.OpRecv || c.raw.Status != driver.StatusSuccess || c.Len() < start || c.Len() > len(buf) {
		return nil
	}
	return buf[start:c.Len()]
}

// Source returns the address that a datagram came from, given the buffer of its
// receive. Within an InfiniBand subnet there may be only a
// [Completion.SourceLID], and on EFA only [Completion.SentFrom].
func (c *Completion) Source(buf []byte) (addr netip.Addr, ok bool) {
	h, ok := c.header(buf)
	return h.source, ok
}

// SentFrom reports whether a message came from the peer of ah, on EFA, which
// names a sender in no other way. On other devices it is false.
func (c *Completion) SentFrom(ah *AH) bool {
	if ah == nil || ah.pd.Load() == nil || !c.Op().IsRecv() || c.raw.Status != driver.StatusSuccess {
		return false
	}
	return ah.handle.Sent(c.raw)
}

// ReplyPath returns the path back to the sender of a datagram that this QP received into buf. With
// [Completion.SourceQP] it makes a [Dest]. It replaces ibv_init_ah_from_wc.
func (qp *QP) ReplyPath(c *Completion, buf []byte) (path Path, err error) {
	err = qp.change("find reply path", false, func() error {
		if c == nil {
			return faultf(ErrInvalid, "the completion is nil")
		}
		path = Path{Port: qp.port, LID: c.raw.SourceLID, ServiceLevel: c.raw.SL, PathBits: c.raw.PathBits}
		h, global := c.header(buf)
		switch {
		case c.raw.Flags&driver.HasHeaderRoom == 0:
			return faultf(ErrInvalid, "the completion is not that of a datagram received on a UD QP")
		case global:
			return qp.object.dev.reverse(h, &path)
		case c.raw.Flags&driver.HasGRH != 0:
			return faultf(ErrInvalid, "the buffer does not start with the datagram's header")
		case qp.object.dev.links[qp.port-1].globalOnly:
			return faultf(ErrNotSupported, "the device does not report the address of a datagram's sender")
		}
		return nil
	})
	return path, err
}

// reverse completes the path of a reply, which leaves from the address that was
// asked unless that is a group's.
func (d *Device) reverse(h networkHeader, path *Path) error {
	const maxHops = 255
	path.GID, path.FlowLabel, path.TrafficClass, path.HopLimit = h.source, h.flowLabel, h.trafficClass, maxHops
	gids, err := d.queryGIDs()
	for _, g := range gids {
		if g.Port == path.Port && g.Addr == h.destination && (g.Type == GIDRoCEv2) == h.overUDP {
			path.Source, path.GIDIndex = g.Addr, Set(g.Index)
		}
	}
	return err
}

// A networkHeader is what the header before a datagram says.
type networkHeader struct {
	source, destination netip.Addr
	flowLabel           uint32
	trafficClass        uint8
	overUDP             bool
}

func (c *Completion) header(buf []byte) (networkHeader, bool) {
	const both = driver.HasGRH | driver.HasHeaderRoom
	if c.raw.Flags&both != both || len(buf) < UDHeaderSize {
		return networkHeader{}, false
	}
	return parseHeader([UDHeaderSize]byte(buf))
}

// parseHeader reads an IPv6 header, which InfiniBand's global header resembles,
// or an IPv4 header in the last 20 bytes. The bytes before the latter are
// undefined and may look like IPv6, so its checksum decides.
func parseHeader(b [UDHeaderSize]byte) (networkHeader, bool) {
	const (
		plainIPv4 = 0x45 // version 4, no options
		udp       = 17
	)
	v4, looksV6 := b[20:], b[0]>>4 == 6
	switch {
	case v4[0] == plainIPv4 && (!looksV6 || checksumHolds(v4)):
		return networkHeader{
			source: netip.AddrFrom4([4]byte(v4[12:])), destination: netip.AddrFrom4([4]byte(v4[16:])),
			trafficClass: v4[1], overUDP: true,
		}, true
	case looksV6:
		first := binary.BigEndian.Uint32(b[:])
		return networkHeader{
			source: addrOf([16]byte(b[8:])), destination: addrOf([16]byte(b[24:])),
			flowLabel: first & maxFlowLabel, trafficClass: uint8(first >> 20), overUDP: b[6] == udp,
		}, true
	}
	return networkHeader{}, false
}

func checksumHolds(header []byte) bool {
	var sum uint32
	for i := 0; i < len(header); i += 2 {
		sum += uint32(binary.BigEndian.Uint16(header[i:]))
	}
	return sum%0xffff == 0
}
