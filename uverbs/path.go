package uverbs

import (
	"cmp"
	"errors"
	"net/netip"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
)

const (
	defaultHopLimit = 64
	maxFlowLabel    = 1<<20 - 1
	maxServiceLevel = 15
	maxPathBits     = 1<<7 - 1
)

// A Path is the way to a peer's port. On Ethernet and EFA, GID alone is enough;
// on InfiniBand, LID is needed. Packets then carry a global header only if GID is
// in another subnet or a group, or if a field of that header or a source is set.
type Path struct {
	GID netip.Addr // the peer's address or a multicast group
	LID uint16

	// Where packets leave from. What is absent is chosen: by the route to
	// GID, its IP version and RoCE v2 before v1.
	Port     int
	Source   netip.Addr
	GIDIndex Optional[int]

	// The global header. On RoCE v2 the flow label also picks the UDP source
	// port, and thereby one of several equal routes.
	FlowLabel    uint32
	TrafficClass uint8 // DSCP and ECN
	HopLimit     uint8 // 64 if zero; on Ethernet, the kernel may put the IP route's in its place

	ServiceLevel uint8
	PathBits     uint8 // which of the port's LIDs to send from
	StaticRate   uint8 // the specification's rate code; zero for the port's rate
}

// resolve completes a path. If that names no source, own narrows the choice. source is valid if the path has a GID.
func (d *Device) resolve(p Path, own sourceWish) (path driver.Path, source GID, err error) {
	if err := cmp.Or(
		inRange("Port", p.Port, 0, d.attr.Ports),
		inRange("FlowLabel", int(p.FlowLabel), 0, maxFlowLabel),
		inRange("ServiceLevel", int(p.ServiceLevel), 0, maxServiceLevel),
		inRange("PathBits", int(p.PathBits), 0, maxPathBits),
	); err != nil {
		return path, source, err
	}
	path = driver.Path{Port: uint8(p.Port), LID: p.LID, SL: p.ServiceLevel, PathBits: p.PathBits,
		StaticRate: p.StaticRate}
	if p.GID.IsValid() {
		if p.namesSource() {
			own = sourceWish{addr: p.Source, index: p.GIDIndex}
		}
		own.port, own.peer = p.Port, p.GID
		if own.port == 0 && !p.namesSource() && d.links[0].layer == LinkInfiniBand {
			own.port = d.defaultPort() // No route tells the ports apart.
		}
		if source, err = d.chooseSource(own); err != nil {
			return path, source, err
		}
		path.Port = uint8(source.Port)
	} else if p.Port == 0 {
		path.Port = uint8(d.defaultPort())
	}
	link := &d.links[path.Port-1]
	switch {
	case !p.GID.IsValid() && link.globalOnly:
		err = faultf(ErrInvalid, "the peer has no GID, and port %d needs one on every path", path.Port)
	case !p.GID.IsValid() && p.LID == 0:
		err = faultf(ErrInvalid, "the path has neither GID nor LID")
	case link.layer == LinkInfiniBand && p.LID == 0:
		err = faultf(ErrInvalid, "the peer has no LID, and InfiniBand switches forward by that alone; "+
			"either its port is on Ethernet, or no subnet manager has configured it")
	case p.GID.IsValid() && (link.globalOnly || p.asksForHeader() || !sameSubnet(p.GID, source.Addr)):
		path.Global, path.GID = true, p.GID.As16()
		path.SourceIndex, path.SourceType = uint8(source.Index), driver.GIDType(source.Type)
		path.FlowLabel, path.TrafficClass, path.HopLimit = p.FlowLabel, p.TrafficClass, cmp.Or(p.HopLimit,
			defaultHopLimit)
	}
	return path, source, err
}

func (p *Path) namesSource() bool { return p.Source.IsValid() || p.GIDIndex.present }

func (p *Path) asksForHeader() bool {
	return p.namesSource() || p.FlowLabel != 0 || p.TrafficClass != 0 || p.HopLimit != 0
}

// sameSubnet compares the prefixes of two InfiniBand GIDs. That of a group is no subnet's.
func sameSubnet(a, b netip.Addr) bool {
	x, y := a.As16(), b.As16()
	return [8]byte(x[:]) == [8]byte(y[:])
}

func pathOf(k driver.Path) Path {
	p := Path{LID: k.LID, Port: int(k.Port), ServiceLevel: k.SL, PathBits: k.PathBits, StaticRate: k.StaticRate}
	if k.Global {
		p.GID, p.GIDIndex = addrOf(k.GID), Set(int(k.SourceIndex))
		p.FlowLabel, p.TrafficClass, p.HopLimit = k.FlowLabel, k.TrafficClass, k.HopLimit
	}
	return p
}

// explainPath words the kernel's failure to find the next hop to a peer.
func explainPath(err error, source GID, peer netip.Addr) error {
	for _, errno := range []syscall.Errno{syscall.ETIMEDOUT, syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.ENODEV,
		syscall.ENXIO} {
		if errors.Is(err, errno) && peer.IsValid() {
			return explainf(ErrUnreachable, err, "%s cannot be reached from %s (port %d, GID index %d); check the "+
				"address, and that ping works between the two",
				peer, source.Addr, source.Port, source.Index)
		}
	}
	return err
}
