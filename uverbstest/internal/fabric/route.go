package fabric

import (
	"net/netip"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
)

const firstMulticastLID = 0xc000

// A route is a path whose addresses have been looked up.
type route struct {
	driver.Path
	source gid        // of a global path
	target netip.Addr // likewise
}

// resolve is what the kernel does with a path. On Ethernet it fails if nobody has the peer's address.
func (n *nic) resolve(path driver.Path) (route, error) {
	port, err := n.port(path.Port)
	r := route{Path: path}
	if err != nil || !path.Global {
		return r, err
	}
	if int(path.SourceIndex) >= len(port.gids) || !port.gids[path.SourceIndex].addr.IsValid() {
		return r, syscall.ENODATA
	}
	r.source, r.target = port.gids[path.SourceIndex], netip.AddrFrom16(path.GID).Unmap()
	if port.link() == driver.LinkEthernet && !r.target.IsMulticast() && port.peer(&r) == nil {
		return r, syscall.ETIMEDOUT
	}
	return r, nil
}

// peer returns the port that a route leads to now, or nil.
func (p *Port) peer(r *route) (to *Port) {
	if p.link() == driver.LinkInfiniBand && r.LID != 0 {
		if i := int(r.LID) - firstLID; i >= 0 && i < len(p.f.ports) {
			to = p.f.ports[i]
		}
	} else {
		to = p.f.byGID[r.target]
	}
	if to == nil || to.link() != p.link() {
		return nil
	}
	return to
}

// owns reports whether the port still has the address that a route starts from.
func (p *Port) owns(r *route) bool {
	return !r.Global || int(r.SourceIndex) < len(p.gids) && p.gids[r.SourceIndex] == r.source
}

func (r *route) multicast() bool { return r.target.IsMulticast() || r.LID >= firstMulticastLID }

// An ah implements [driver.AH].
type ah struct {
	object
	route  route
	pd     *pd
	peer   *Port // on an EFA
	closed bool
}

func (c *session) CreateAH(p driver.PD, path driver.Path, _ driver.LinkLayer) (driver.AH, error) {
	defer c.f.lock().unlock()
	if err := c.admit(kindAH); err != nil {
		return nil, err
	}
	r, err := c.nic.resolve(path)
	if err != nil {
		return nil, err
	}
	a := &ah{route: r, pd: p.(*pd)}
	if c.device.model == EFA {
		a.peer = c.device.ports[path.Port-1].peer(&r)
		a.pd.handles[a.peer]++
	}
	c.adopt(&a.object, kindAH)
	return a, nil
}

// Sent goes by the number that an EFA gives to the senders for which it has a handle.
func (a *ah) Sent(c driver.Completion) bool { return a.peer != nil && c.SourceLID == a.peer.lid }

func (a *ah) Destroy() error {
	defer a.ctx.f.lock().unlock()
	if a.ctx.device.model == EFA {
		a.pd.handles[a.peer]--
	}
	a.closed = true
	a.release()
	return nil
}
