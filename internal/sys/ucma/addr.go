package ucma

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"github.com/goverbs/goverbs/internal/sys/abi"
)

// Linux's address families.
const (
	familyIPv4 = 2
	familyIPv6 = 10
)

// encodeAddr returns a socket address of either family, in the room of the larger.
func encodeAddr(addr netip.AddrPort) (abi.SockaddrIn6, error) {
	var raw abi.SockaddrIn6
	ip, port := addr.Addr().Unmap(), abi.ToBE16(addr.Port())
	if ip.Is4() {
		v4 := abi.SockaddrIn{SinFamily: familyIPv4, SinPort: port}
		copy(bytesOf(&v4.SinAddr), ip.AsSlice())
		copy(bytesOf(&raw), bytesOf(&v4))
		return raw, nil
	}
	scope, err := zoneIndex(ip.Zone())
	raw = abi.SockaddrIn6{Sin6Family: familyIPv6, Sin6Port: port, Sin6ScopeID: scope}
	*raw.Sin6Addr.In6U.U6Addr8() = ip.As16()
	return raw, err
}

func addrSize(raw abi.SockaddrIn6) uint16 {
	if raw.Sin6Family == familyIPv4 {
		return uint16(len(bytesOf(new(abi.SockaddrIn))))
	}
	return uint16(len(bytesOf(&raw)))
}

// decodeAddr returns the zero value for any other family.
func decodeAddr(raw abi.SockaddrIn6) netip.AddrPort {
	var ip netip.Addr
	switch raw.Sin6Family {
	case familyIPv4:
		var v4 abi.SockaddrIn
		copy(bytesOf(&v4), bytesOf(&raw))
		ip = netip.AddrFrom4([4]byte(bytesOf(&v4.SinAddr)))
	case familyIPv6:
		ip = netip.AddrFrom16(*raw.Sin6Addr.In6U.U6Addr8())
		if ip.IsLinkLocalUnicast() && raw.Sin6ScopeID != 0 {
			ip = ip.WithZone(zoneName(raw.Sin6ScopeID))
		}
	default:
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ip, raw.Sin6Port.Get())
}

func zoneIndex(zone string) (uint32, error) {
	if zone == "" {
		return 0, nil
	}
	if n, err := strconv.ParseUint(zone, 10, 32); err == nil {
		return uint32(n), nil
	}
	ifi, err := net.InterfaceByName(zone)
	if err != nil {
		return 0, fmt.Errorf("zone %q: %w", zone, err)
	}
	return uint32(ifi.Index), nil
}

func zoneName(index uint32) string {
	if ifi, err := net.InterfaceByIndex(int(index)); err == nil {
		return ifi.Name
	}
	return strconv.FormatUint(uint64(index), 10)
}
