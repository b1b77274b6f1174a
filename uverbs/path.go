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
// on InfiniBand, LID is.
type Path struct {
	GID netip.Addr // the peer's address or a multicast group; with it, packets carry a global header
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

// resolve completes a path. source is valid if the path has a GID.
func (d *Device) resolve(p Path) (path driver.Path, source GID, err error) {
	if err := cmp.Or(
		inRange("Port", p.Port, 0, d.attr.Ports),
		inRange("FlowLabel", int(p.FlowLabel), 0, maxFlowLabel),
		inRange("ServiceLevel", int(p.ServiceLevel), 0, maxServiceLevel),
		inRange("PathBits", int(p.PathBits), 0, maxPathBits),
	); err != nil {
		return path, source, err
	}
	path = driver.Path{Port: uint8(p.Port), LID: p.LID, SL: p.ServiceLevel, PathBits: p.PathBits, StaticRate: p.StaticRate}
	if !p.GID.IsValid() {
		if p.Port == 0 {
			path.Port = uint8(d.defaultPort())
		}
		if d.links[path.Port-1].globalOnly {
			err = faultf(ErrInvalid, "the peer has no GID, and port %d needs one on every path", path.Port)
		} else if p.LID == 0 {
			err = faultf(ErrInvalid, "the path has neither GID nor LID")
		}
		return path, source, err
	}
	source, err = d.chooseSource(sourceWish{p.Port, p.Source, p.GIDIndex, p.GID})
	path.Global, path.GID = true, p.GID.As16()
	path.Port, path.SourceIndex, path.SourceType = uint8(source.Port), uint8(source.Index), driver.GIDType(source.Type)
	path.FlowLabel, path.TrafficClass, path.HopLimit = p.FlowLabel, p.TrafficClass, cmp.Or(p.HopLimit, defaultHopLimit)
	return path, source, err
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
	for _, errno := range []syscall.Errno{syscall.ETIMEDOUT, syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.ENODEV, syscall.ENXIO} {
		if errors.Is(err, errno) && peer.IsValid() {
			return explainf(ErrUnreachable, err, "%s cannot be reached from %s (port %d, GID index %d); check the address, and that ping works between the two",
				peer, source.Addr, source.Port, source.Index)
		}
	}
	return err
}
