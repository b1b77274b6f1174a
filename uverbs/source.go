package uverbs

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
)

// A sourceWish narrows the choice of a source address. Each part may be absent.
type sourceWish struct {
	port  int
	addr  netip.Addr
	index Optional[int]
	kind  Optional[GIDType]
	peer  netip.Addr
}

func (w sourceWish) admits(g GID) bool {
	return (w.port == 0 || g.Port == w.port) &&
		(!w.addr.IsValid() || g.Addr == plain(w.addr)) &&
		g.Index == w.index.Or(g.Index) && g.Type == w.kind.Or(g.Type) &&
		(!w.peer.IsValid() || g.Type == GIDInfiniBand || g.Addr.Is4() == plain(w.peer).Is4())
}

// filter returns the GIDs that the wish admits and that a path can name, which
// has eight bits for the index where rxe's table has ten.
func (w sourceWish) filter(all []GID) ([]GID, error) {
	admitted := slices.DeleteFunc(slices.Clone(all), func(g GID) bool { return !w.admits(g) })
	if len(admitted) == 0 {
		return nil, faultf(ErrUnreachable, "the device has no address that %s; it has %s", w, listGIDs(all))
	}
	first := admitted[0]
	if admitted = slices.DeleteFunc(admitted, func(g GID) bool { return g.Index > math.MaxUint8 }); len(admitted) == 0 {
		return nil, faultf(ErrNotSupported,
			"the address %s has GID index %d, and the kernel sends only from the first 256", first.Addr, first.Index)
	}
	return admitted, nil
}

func (w sourceWish) String() string {
	var parts []string
	if w.port != 0 {
		parts = append(parts, fmt.Sprintf("is on port %d", w.port))
	}
	if w.addr.IsValid() {
		parts = append(parts, "is "+w.addr.String())
	}
	if index, ok := w.index.Get(); ok {
		parts = append(parts, fmt.Sprintf("has index %d", index))
	}
	if kind, ok := w.kind.Get(); ok {
		parts = append(parts, "is for "+kind.String())
	}
	if w.peer.IsValid() {
		parts = append(parts, "is of the same IP version as the peer "+w.peer.String())
	}
	return cmp.Or(strings.Join(parts, " and "), "is usable")
}

// chooseSource picks the best GID that the wish admits. Index 0 is seldom
// that: on Ethernet it is link-local.
func (d *Device) chooseSource(w sourceWish) (GID, error) {
	all, err := d.queryGIDs()
	if err != nil {
		return GID{}, err
	}
	admitted, err := d.candidates(w, all)
	if err != nil {
		return GID{}, err
	}
	var routed netip.Addr
	if w.peer.IsValid() && slices.ContainsFunc(admitted, func(g GID) bool { return g.Addr != admitted[0].Addr }) {
		routed, _ = d.host.system().RouteSource(w.peer) // without a route, the other preferences decide
	}
	return bestSource(admitted, routed, plain(w.peer)), nil
}

// candidates keeps to this namespace's addresses, unless the wish names another's. The kernel lets any be used.
func (d *Device) candidates(w sourceWish, all []GID) ([]GID, error) {
	if w.index.present {
		return w.filter(all)
	}
	own, err := d.ownGIDs(all)
	if err == nil && slices.ContainsFunc(own, w.admits) {
		return w.filter(own)
	}
	if w.addr.IsValid() || !slices.ContainsFunc(all, w.admits) {
		return w.filter(all)
	}
	return nil, cmp.Or(err, faultf(ErrUnreachable,
		"this network namespace has no address of the device that %s; its addresses belong to interfaces of other "+
			"namespaces, "+
			"so give the container a macvlan, an ipvlan or a virtual function of it, or the host's network", w))
}

// bestSource prefers the address that the route gives, one of the peer's scope,
// RoCE v2 and IPv4, in that order.
func bestSource(gids []GID, routed, peer netip.Addr) GID {
	score := func(g GID) (points int) {
		for _, good := range []bool{
			g.Addr == routed,
			g.Type == GIDInfiniBand || g.Addr.IsLinkLocalUnicast() == peer.IsLinkLocalUnicast(),
			g.Type != GIDRoCEv1,
			g.Addr.Is4(),
		} {
			points <<= 1
			if good {
				points++
			}
		}
		return points
	}
	return slices.MaxFunc(gids, func(a, b GID) int { return cmp.Compare(score(a), score(b)) })
}

func listGIDs(gids []GID) string {
	parts := make([]string, len(gids))
	for i, g := range gids {
		parts[i] = fmt.Sprintf("%s (port %d, index %d)", g.Addr, g.Port, g.Index)
	}
	return cmp.Or(strings.Join(parts, ", "), "none: bring its network interface up and give it an IP address")
}
