package uverbs

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
)

// A GIDType is the protocol that an address is for.
type GIDType uint8

// The types. RoCE v2 runs over UDP and can be routed.
const (
	GIDInfiniBand = GIDType(driver.GIDInfiniBand)
	GIDRoCEv1     = GIDType(driver.GIDRoCEv1)
	GIDRoCEv2     = GIDType(driver.GIDRoCEv2)
	GIDIWARP      = GIDType(driver.GIDIWARP) // an IP address of the port's network interface
)

// String returns the name of the protocol.
func (t GIDType) String() string {
	return nameIn([]string{
		GIDInfiniBand: "InfiniBand", GIDRoCEv1: "RoCE v1", GIDRoCEv2: "RoCE v2", GIDIWARP: "iWARP",
	}, t, "GID type")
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
	interfaces, _ := Host{}.system().Interfaces() // Without a list there is no name.
	owner, _ := g.owner(interfaces)
	return owner.Name
}

// owner finds the interface that has the GID. The index alone does not tell, since each namespace counts its own.
func (g GID) owner(interfaces []driver.Interface) (driver.Interface, bool) {
	for _, i := range interfaces {
		if i.Index == g.Interface && (slices.Contains(i.Addrs, g.Addr) || g.Addr == defaultGID(i.MAC)) {
			return i, true
		}
	}
	return driver.Interface{}, false
}

// defaultGID returns the link-local GID that RoCE derives from a MAC address, even where IPv6 is off.
func defaultGID(mac net.HardwareAddr) netip.Addr {
	const length, local = 6, 0x02
	if len(mac) != length {
		return netip.Addr{}
	}
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: mac[0] ^ local, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
}

// GIDs returns the addresses of all ports, as ibv_query_gid_table does, but only those that the caller's network
// namespace has. A device that containers share also has the addresses of the others, and of their host.
func (d *Device) GIDs() ([]GID, error) {
	return produce(d, "query GIDs", func() ([]GID, error) {
		all, err := d.queryGIDs()
		if err != nil {
			return nil, err
		}
		return d.ownGIDs(all)
	})
}

// ownership remembers which GIDs are this namespace's, because listing the interfaces takes longer than connecting.
type ownership struct {
	mu       sync.Mutex
	all, own []GID
	expires  time.Time // An interface can move to another namespace and keep its GIDs.
}

func (d *Device) ownGIDs(all []GID) ([]GID, error) {
	const lifetime = time.Second
	if !slices.ContainsFunc(all, func(g GID) bool { return g.Interface != 0 }) {
		return all, nil
	}
	known := &d.ownership
	known.mu.Lock()
	defer known.mu.Unlock()
	if !slices.Equal(all, known.all) || time.Now().After(known.expires) {
		interfaces, err := d.host.system().Interfaces()
		if isShortage(err) {
			return nil, fmt.Errorf("list the network interfaces: %w", err)
		}
		known.all, known.expires = all, time.Now().Add(lifetime)
		known.own = slices.DeleteFunc(slices.Clone(all), func(g GID) bool {
			_, owned := g.owner(interfaces)
			return !owned && g.Interface != 0 && err == nil // A sandbox that forbids the list gets every GID.
		})
	}
	return slices.Clone(known.own), nil
}

func (d *Device) queryGIDs() ([]GID, error) {
	entries, err := d.provider.QueryGIDs()
	if err == nil && d.attr.IWARP {
		return d.interfaceGIDs(entries)
	}
	return gidsIn(entries), err
}

func gidsIn(entries []driver.GIDEntry) (gids []GID) {
	for _, e := range entries {
		// InfiniBand fills the unassigned entries with the bare subnet prefix.
		if GIDType(e.Type) != GIDInfiniBand || [8]byte(e.GID[8:]) != [8]byte{} {
			gids = append(gids, GID{addrOf(e.GID), int(e.Port), e.Index, GIDType(e.Type), e.IfIndex})
		}
	}
	return gids
}

func addrOf(gid [16]byte) netip.Addr { return netip.AddrFrom16(gid).Unmap() }

// plain gives an address the form that GIDs have.
func plain(a netip.Addr) netip.Addr { return a.Unmap().WithZone("") }
