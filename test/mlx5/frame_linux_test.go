//go:build integration

package mlx5

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/goverbs/goverbs/uverbs"
)

const (
	tcpFIN = 0x01
	tcpPSH = 0x08
	tcpACK = 0x10
)

var be = binary.BigEndian

// A frame describes an Ethernet frame of TCP or UDP over IP.
type frame struct {
	mac      net.HardwareAddr // the destination
	vlan     uint16           // or zero
	from, to netip.AddrPort
	protocol uverbs.Protocol

	id       uint16 // of IPv4
	sequence uint32
	flags    uint8
	payload  []byte

	noChecksums bool
}

func usualFrame() frame {
	return frame{
		mac:  net.HardwareAddr{2, 0, 0, 0, 0, 2},
		from: netip.MustParseAddrPort("198.51.100.1:1000"), to: netip.MustParseAddrPort("198.51.100.2:2000"),
		protocol: uverbs.UDP, payload: []byte("a payload that fills the shortest frame"),
	}
}

func (f frame) bytes() []byte {
	b := slices.Concat(f.mac, []byte{2, 0, 0, 0, 0, 1})
	if f.vlan != 0 {
		b = be.AppendUint16(be.AppendUint16(b, 0x8100), f.vlan)
	}
	addresses := slices.Concat(f.from.Addr().AsSlice(), f.to.Addr().AsSlice())
	segment := f.segment(addresses)
	if f.to.Addr().Is6() {
		ip := be.AppendUint16([]byte{0x86, 0xdd, 0x60, 0, 0, 0}, uint16(len(segment)))
		return slices.Concat(b, ip, []byte{byte(f.protocol), 64}, addresses, segment)
	}
	ip := be.AppendUint16(be.AppendUint16([]byte{0x45, 0}, uint16(20+len(segment))), f.id)
	ip = slices.Concat(ip, []byte{0x40, 0, 64, byte(f.protocol), 0, 0}, addresses)
	be.PutUint16(ip[10:], f.checksum(ip))
	return slices.Concat(b, []byte{0x08, 0}, ip, segment)
}

func (f frame) segment(addresses []byte) []byte {
	b, checksumAt := be.AppendUint16(be.AppendUint16(nil, f.from.Port()), f.to.Port()), 6
	if f.protocol == uverbs.TCP {
		b, checksumAt = append(be.AppendUint32(b, f.sequence), 0, 0, 0, 1, 5<<4, f.flags, 0xff, 0xff, 0, 0, 0, 0), 16
	} else {
		b = append(be.AppendUint16(b, uint16(8+len(f.payload))), 0, 0)
	}
	b = append(b, f.payload...)
	pseudo := be.AppendUint16([]byte{0, byte(f.protocol)}, uint16(len(b)))
	be.PutUint16(b[checksumAt:], f.checksum(slices.Concat(addresses, pseudo, b)))
	return b
}

func (f frame) checksum(b []byte) uint16 {
	if f.noChecksums {
		return 0
	}
	var sum uint32
	for i, octet := range b {
		sum += uint32(octet) << (8 * (1 - i%2))
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
