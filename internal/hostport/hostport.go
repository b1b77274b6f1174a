// Package hostport turns "host:port" strings into addresses.
package hostport

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
)

// Family limits a lookup to one version of IP.
type Family string

// The families.
const (
	Any  Family = "ip"
	IPv4 Family = "ip4"
	IPv6 Family = "ip6"
)

func (f Family) excludes(ip netip.Addr) bool {
	return f == IPv4 && !ip.Is4() || f == IPv6 && ip.Is4()
}

// Lookup returns at least one address, in the order in which to try them. An
// empty host is the family's wildcard; for Any it is that of IPv6, which can
// take both.
func Lookup(ctx context.Context, family Family, address string) ([]netip.AddrPort, error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, err
	}
	ips, err := lookupHost(ctx, family, host)
	if err != nil {
		return nil, err
	}
	var addrs []netip.AddrPort
	for _, ip := range ips {
		addr := netip.AddrPortFrom(ip.Unmap(), uint16(port))
		if !family.excludes(addr.Addr()) && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	if len(addrs) == 0 {
		return nil, &net.AddrError{Err: "no address of the family asked for", Addr: host}
	}
	return addrs, nil
}

func lookupHost(ctx context.Context, family Family, host string) ([]netip.Addr, error) {
	switch ip, err := netip.ParseAddr(host); {
	case err == nil:
		return []netip.Addr{ip}, nil
	case host != "":
		return net.DefaultResolver.LookupNetIP(ctx, string(family), host)
	case family == IPv4:
		return []netip.Addr{netip.IPv4Unspecified()}, nil
	}
	return []netip.Addr{netip.IPv6Unspecified()}, nil
}

// First returns what try gives for the first address that works, or else the
// first error. That of an address without an RDMA device counts last.
func First[T any](ctx context.Context, addrs []netip.AddrPort, try func(netip.AddrPort) (T, error)) (T, error) {
	var first error
	for _, addr := range addrs {
		result, err := try(addr)
		if err == nil || ctx.Err() != nil {
			return result, err
		}
		if first == nil || errors.Is(first, syscall.ENODEV) && !errors.Is(err, syscall.ENODEV) {
			first = err
		}
	}
	var none T
	return none, first
}

// Own replaces each wildcard among addrs with the host's own addresses, since dialling one means this host. Those that
// are most likely to be served come first.
func Own(addrs []netip.AddrPort, family Family, host driver.HostNetwork) (expanded []netip.AddrPort, _ error) {
	for _, addr := range addrs {
		if !addr.Addr().IsUnspecified() {
			expanded = append(expanded, addr)
			continue
		}
		interfaces, err := host.Interfaces()
		if err != nil {
			return nil, err
		}
		var routable, linkLocal []netip.AddrPort
		for _, iface := range interfaces {
			for _, ip := range iface.Addrs {
				switch {
				case ip.IsLoopback() || family.excludes(ip) || addr.Addr().Is4() && !ip.Is4():
				case ip.Is6() && ip.IsLinkLocalUnicast():
					linkLocal = append(linkLocal, netip.AddrPortFrom(ip.WithZone(iface.Name), addr.Port()))
				default:
					routable = append(routable, netip.AddrPortFrom(ip, addr.Port()))
				}
			}
		}
		own := slices.Concat(routable, linkLocal)
		if len(own) == 0 {
			own = append(own, addr) // Dialling it says why that cannot work.
		}
		expanded = append(expanded, own...)
	}
	return expanded, nil
}
