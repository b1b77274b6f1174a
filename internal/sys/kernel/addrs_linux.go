//go:build amd64 || arm64

package kernel

import (
	"fmt"
	"net/netip"
	"syscall"
)

// InterfaceAddrs returns the IP addresses of each network interface, by its index. Package net would list all
// addresses once for each interface, which takes long on a host with hundreds of pods.
func InterfaceAddrs() (map[int][]netip.Addr, error) {
	table, err := syscall.NetlinkRIB(syscall.RTM_GETADDR, syscall.AF_UNSPEC)
	if err != nil {
		return nil, fmt.Errorf("list IP addresses: %w", err)
	}
	messages, _, err := splitMessages(table)
	addrs := map[int][]netip.Addr{}
	for _, body := range messages {
		if len(body) < syscall.SizeofIfAddrmsg {
			return nil, errMalformed
		}
		attrs, err := decodeAttrs(body[syscall.SizeofIfAddrmsg:])
		if err != nil {
			return nil, err
		}
		raw := attrs[syscall.IFA_LOCAL] // On a point-to-point link, IFA_ADDRESS is the peer's.
		if raw == nil {
			raw = attrs[syscall.IFA_ADDRESS]
		}
		if addr, ok := netip.AddrFromSlice(raw); ok {
			index := int(native.Uint32(body[4:]))
			addrs[index] = append(addrs[index], addr)
		}
	}
	return addrs, err
}
