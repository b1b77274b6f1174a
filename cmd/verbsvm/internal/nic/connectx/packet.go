package connectx

import (
	"errors"
	"slices"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
)

// Sizes of headers, and offsets in them.
const (
	ethernetHeaderSize, etherTypeOffset, vlanSize, fcsSize = 14, 12, 4, 4
	etherTypeIPv4, etherTypeIPv6, etherTypeVLAN            = 0x0800, 0x86dd, 0x8100

	ipv4HeaderSize                                     = 20
	ipv4Class, ipv4Length, ipv4ID, ipv4Fragment        = 1, 2, 4, 6
	ipv4TTL, ipv4Protocol, ipv4Checksum, ipv4Addresses = 8, 9, 10, 12
	ipv4IsFragment                                     = 0x3fff

	ipv6HeaderSize                                        = 40
	ipv6Length, ipv6Protocol, ipv6HopLimit, ipv6Addresses = 4, 6, 7, 8

	protocolTCP, protocolUDP = 6, 17

	udpHeaderSize, udpChecksum = 8, 6

	tcpHeaderSize                                     = 20
	tcpSequence, tcpDataOffset, tcpFlags, tcpChecksum = 4, 12, 13, 16
	tcpFIN, tcpPSH, tcpCWR                            = 0x01, 0x08, 0x80
)

// A packet is an Ethernet frame with its headers located.
type packet struct {
	frame     []byte
	etherType uint16
	tagged    bool
	vlan      uint16

	version         int // of IP, or zero
	ip              []byte
	addresses       []byte // source, then destination
	protocol        byte
	class, hopLimit byte
	fragment        bool
	transport       []byte // to the end of the frame
	claimed         int    // the length of transport, by the IP header
}

// parsePacket takes a frame that has at least an Ethernet header.
func parsePacket(frame []byte) packet {
	p := packet{frame: frame, etherType: be.Uint16(frame[etherTypeOffset:])}
	b := frame[ethernetHeaderSize:]
	if p.etherType == etherTypeVLAN && len(b) >= vlanSize {
		p.tagged, p.vlan, p.etherType, b = true, be.Uint16(b), be.Uint16(b[2:]), b[vlanSize:]
	}
	switch {
	case p.etherType == etherTypeIPv4 && len(b) >= ipv4HeaderSize:
		size := int(b[0]&0xf) * 4
		if size < ipv4HeaderSize || size > len(b) {
			return p
		}
		p.version, p.ip, p.addresses = 4, b[:size], b[ipv4Addresses:ipv4HeaderSize]
		p.protocol, p.class, p.hopLimit = b[ipv4Protocol], b[ipv4Class], b[ipv4TTL]
		p.fragment, p.claimed = be.Uint16(b[ipv4Fragment:])&ipv4IsFragment != 0, int(be.Uint16(b[ipv4Length:]))-size
	case p.etherType == etherTypeIPv6 && len(b) >= ipv6HeaderSize:
		p.version, p.ip, p.addresses = 6, b[:ipv6HeaderSize], b[ipv6Addresses:ipv6HeaderSize]
		p.protocol, p.class, p.hopLimit = b[ipv6Protocol], byte(be.Uint16(b)>>4), b[ipv6HopLimit]
		p.claimed = int(be.Uint16(b[ipv6Length:]))
	default:
		return p
	}
	p.transport = b[len(p.ip):]
	return p
}

// carries reports whether the packet has a whole TCP or UDP header.
func (p packet) carries(protocol byte) bool {
	least := udpHeaderSize
	if protocol == protocolTCP {
		least = tcpHeaderSize
	}
	return p.protocol == protocol && !p.fragment && len(p.transport) >= least
}

// checksumField returns the TCP or UDP checksum, if the packet is whole.
func (p packet) checksumField() []byte {
	switch {
	case p.claimed > len(p.transport):
	case p.carries(protocolTCP) && p.claimed >= tcpHeaderSize:
		return p.transport[tcpChecksum:][:2]
	case p.carries(protocolUDP) && p.claimed >= udpHeaderSize:
		return p.transport[udpChecksum:][:2]
	}
	return nil
}

func (p packet) transportSum() uint16 {
	pseudoHeader := be.AppendUint16([]byte{0, p.protocol}, uint16(p.claimed))
	return kit.Checksum(p.addresses, pseudoHeader, p.transport[:p.claimed])
}

func (p packet) fillChecksums(ip, transport bool) {
	if ip && p.version == 4 {
		be.PutUint16(p.ip[ipv4Checksum:], 0)
		be.PutUint16(p.ip[ipv4Checksum:], kit.Checksum(p.ip))
	}
	if sum := p.checksumField(); transport && sum != nil {
		clear(sum)
		value := p.transportSum()
		if value == 0 && p.protocol == protocolUDP { // where zero means no checksum
			value = 0xffff
		}
		be.PutUint16(sum, value)
	}
}

func (p packet) verifyChecksums() (ip, transport bool) {
	ip = p.version == 6 || p.version == 4 && kit.Checksum(p.ip) == 0
	if sum := p.checksumField(); sum != nil {
		transport = p.transportSum() == 0 || p.version == 4 && p.protocol == protocolUDP && be.Uint16(sum) == 0
	}
	return ip, transport
}

// segmentTCP cuts a large send into frames of at most mss bytes of payload,
// each behind a copy of the headers. It leaves the checksums alone.
func segmentTCP(whole []byte, headerSize, mss int) ([][]byte, error) {
	headers, payload := whole[:headerSize], whole[headerSize:]
	if mss == 0 || headerSize < ethernetHeaderSize {
		return nil, errors.New("a large send needs headers and an MSS")
	}
	first := parsePacket(headers)
	if !first.carries(protocolTCP) || int(first.transport[tcpDataOffset]>>4)*4 != len(first.transport) {
		return nil, errors.New("the inline headers of a large send do not end with a TCP header")
	}
	var frames [][]byte
	for offset := 0; offset == 0 || offset < len(payload); offset += mss {
		end := min(offset+mss, len(payload))
		p := parsePacket(slices.Concat(headers, payload[offset:end]))
		if p.version == 4 {
			be.PutUint16(p.ip[ipv4Length:], uint16(len(p.ip)+len(p.transport)))
			be.PutUint16(p.ip[ipv4ID:], be.Uint16(p.ip[ipv4ID:])+uint16(len(frames)))
		} else {
			be.PutUint16(p.ip[ipv6Length:], uint16(len(p.transport)))
		}
		tcp := p.transport
		be.PutUint32(tcp[tcpSequence:], be.Uint32(tcp[tcpSequence:])+uint32(offset))
		if offset > 0 {
			tcp[tcpFlags] &^= tcpCWR
		}
		if end < len(payload) {
			tcp[tcpFlags] &^= tcpFIN | tcpPSH
		}
		frames = append(frames, p.frame)
	}
	return frames, nil
}
