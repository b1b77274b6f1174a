package uverbs

import (
	"errors"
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
func RouteTo(peer netip.Addr) (Route, error) { return Host{}.RouteTo(peer) }

// RouteTo is [RouteTo] for this host.
func (h Host) RouteTo(peer netip.Addr) (Route, error) {
	route, err := h.findRoute(peer)
	return route, failure("find route", peer, err)
}

func (h Host) findRoute(peer netip.Addr) (Route, error) {
	infos, err := h.Devices()
	if err != nil {
		return Route{}, err
	}
	if !peer.IsValid() {
		return Route{}, faultf(ErrInvalid, "the address is the zero netip.Addr")
	}
	source, err := h.system().RouteSource(peer)
	if err != nil {
		return Route{}, explainf(ErrUnreachable, err, "the routing table has no route to it")
	}
	var skipped []error
	for _, info := range infos {
		gids, err := h.gidsOf(info.Name)
		if i := slices.IndexFunc(gids, func(g GID) bool { return g.Addr == source }); i >= 0 {
			return Route{info.Name, gids[i].Port, source}, nil
		}
		skipped = append(skipped, err)
	}
	cause := faultf(ErrNoDevice, "the route leaves from %s, and no usable RDMA device has that address", source)
	return Route{}, errors.Join(cause, errors.Join(skipped...))
}

func (h Host) gidsOf(device string) ([]GID, error) {
	d, err := h.Open(device)
	if err != nil {
		return nil, err
	}
	gids, err := d.GIDs()
	return gids, errors.Join(err, d.Close())
}
