package uverbs

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/goverbs/goverbs/internal/driver"
)

// A Route is the local end of the way to a peer: open Device, and put Port and
// Source in the [QPConfig].
type Route struct {
	Device string
	Port   int
	Source netip.Addr
}

// RouteTo finds the RoCE device, or else the iWARP one, and address that the IP routing table uses for
// a peer. It sends nothing.
func RouteTo(peer netip.Addr) (Route, error) { return Host{}.RouteTo(peer) }

// RouteTo is [RouteTo] for this host.
func (h Host) RouteTo(peer netip.Addr) (Route, error) {
	route, err := h.findRoute(peer)
	return route, failure("find route", peer, err)
}

func (h Host) findRoute(peer netip.Addr) (Route, error) {
	nodes, err := h.system().Nodes()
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
	var iwarp Route
	for _, node := range nodes {
		gids, err := h.gidsOf(node)
		switch i := slices.IndexFunc(gids, func(g GID) bool { return g.Addr == source }); {
		case i < 0:
			skipped = append(skipped, err)
		case gids[i].Type == GIDIWARP:
			iwarp = cmp.Or(iwarp, Route{node.Name, gids[i].Port, source})
		default:
			return Route{node.Name, gids[i].Port, source}, nil
		}
	}
	if iwarp != (Route{}) {
		return iwarp, nil
	}
	cause := faultf(ErrNoDevice, "the route leaves from %s, and no usable RDMA device has that address", source)
	return Route{}, errors.Join(cause, errors.Join(skipped...))
}

func (h Host) gidsOf(node driver.Node) ([]GID, error) {
	d, err := h.openNode(node)
	if errors.Is(err, ErrExhausted) { // A control group may allow one handle, which the caller has.
		entries, err := h.system().GIDs(node)
		return gidsIn(entries), err
	} else if err != nil {
		return nil, err
	}
	gids, err := d.GIDs()
	return gids, errors.Join(err, d.Close())
}
