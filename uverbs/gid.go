package uverbs

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/goverbs/goverbs/internal/driver"
)

// A GIDType is the protocol that an address is for.
type GIDType uint8

// The types. RoCE v2 runs over UDP and can be routed.
const (
	GIDInfiniBand = GIDType(driver.GIDInfiniBand)
	GIDRoCEv1     = GIDType(driver.GIDRoCEv1)
	GIDRoCEv2     = GIDType(driver.GIDRoCEv2)
)

// String returns the name of the protocol.
func (t GIDType) String() string {
	return nameIn([]string{GIDInfiniBand: "InfiniBand", GIDRoCEv1: "RoCE v1", GIDRoCEv2: "RoCE v2"}, t, "GID type")
}

// A GID is one of a port's addresses. On Ethernet, the kernel makes one for
// each IP address of the network interface.
type GID struct {
	Addr      netip.Addr // an IPv4 address in its four-byte form
	Port      int
	Index     int
	Type      GIDType
	Interface int // the index of the network interface, or zero
}

// Netdev returns the name of the GID's network interface, or "" if it has none
// in this network namespace.
func (g GID) Netdev() string {
	if iface, err := net.InterfaceByIndex(g.Interface); err == nil {
		return iface.Name
	}
	return ""
}

// GIDs returns the addresses of all ports.
func (d *Device) GIDs() ([]GID, error) { return produce(d, "query GIDs", d.queryGIDs) }

func (d *Device) queryGIDs() ([]GID, error) {
	entries, err := d.provider.QueryGIDs()
	var gids []GID
	for _, e := range entries {
		// InfiniBand fills the unassigned entries with the bare subnet prefix.
		if GIDType(e.Type) != GIDInfiniBand || [8]byte(e.GID[8:]) != [8]byte{} {
			gids = append(gids, GID{addrOf(e.GID), int(e.Port), e.Index, GIDType(e.Type), e.IfIndex})
		}
	}
	return gids, err
}

func addrOf(gid [16]byte) netip.Addr { return netip.AddrFrom16(gid).Unmap() }

// plain gives an address the form that GIDs have.
func plain(a netip.Addr) netip.Addr { return a.Unmap().WithZone("") }

// A sourceWish narrows the choice of a source address. Each part may be absent.
type sourceWish struct {
	port  int
	addr  netip.Addr
	index Optional[int]
	peer  netip.Addr
}

func (w sourceWish) admits(g GID) bool {
	return (w.port == 0 || g.Port == w.port) &&
		(!w.addr.IsValid() || g.Addr == plain(w.addr)) &&
		g.Index == w.index.Or(g.Index) &&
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
		return nil, faultf(ErrNotSupported, "the address %s has GID index %d, and the kernel sends only from the first 256", first.Addr, first.Index)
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
	admitted, err := w.filter(all)
	if err != nil {
		return GID{}, err
	}
	var routed netip.Addr
	if w.peer.IsValid() && slices.ContainsFunc(admitted, func(g GID) bool { return g.Addr != admitted[0].Addr }) {
		routed, _ = d.host.system().RouteSource(w.peer) // without a route, the other preferences decide
	}
	return bestSource(admitted, routed, plain(w.peer)), nil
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
