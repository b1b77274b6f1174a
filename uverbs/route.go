package uverbs

import (
	"errors"
	"net"
	"net/netip"
	"slices"
)

// A Route is the local end of the way to a peer: open Device, and put Port and
// Source in the [QPConfig].
type Route struct {
	Device string
	Port   int
	Source netip.Addr
}

// RouteTo finds the RoCE device and address that the IP routing table uses for
// a peer. It sends nothing.
func RouteTo(peer netip.Addr) (Route, error) {
	route, err := findRoute(peer)
	return route, failure("find route", peer, err)
}

func findRoute(peer netip.Addr) (Route, error) {
	infos, err := Devices()
	if err != nil {
		return Route{}, err
	}
	if !peer.IsValid() {
		return Route{}, faultf(ErrInvalid, "the address is the zero netip.Addr")
	}
	source, err := routeSource(peer)
	if err != nil {
		return Route{}, explainf(ErrUnreachable, err, "the routing table has no route to it")
	}
	var skipped []error
	for _, info := range infos {
		gids, err := gidsOf(info.Name)
		if i := slices.IndexFunc(gids, func(g GID) bool { return g.Addr == source }); i >= 0 {
			return Route{info.Name, gids[i].Port, source}, nil
		}
		skipped = append(skipped, err)
	}
	cause := faultf(ErrNoDevice, "the route leaves from %s, and no usable RDMA device has that address", source)
	return Route{}, errors.Join(cause, errors.Join(skipped...))
}

func gidsOf(device string) ([]GID, error) {
	d, err := Open(device)
	if err != nil {
		return nil, err
	}
	gids, err := d.GIDs()
	return gids, errors.Join(err, d.Close())
}

// routeSource asks the kernel which address it would send from. Connecting a
// UDP socket looks the route up and sends no packet.
func routeSource(peer netip.Addr) (netip.Addr, error) {
	const rocePort = 4791
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(peer.Unmap(), rocePort)))
	if err != nil {
		return netip.Addr{}, err
	}
	local, _ := conn.LocalAddr().(*net.UDPAddr)
	return plain(local.AddrPort().Addr()), conn.Close()
}
