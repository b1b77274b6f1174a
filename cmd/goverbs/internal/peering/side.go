package peering

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/goverbs/goverbs/uverbs"
)

// A Side is an open device, and the port and address to use on it.
type Side struct {
	Device *uverbs.Device
	PD     *uverbs.PD
	Port   uverbs.Port
	GID    uverbs.GID

	fixedGID bool // It was asked for, so even InfiniBand packets carry it.
}

type candidate struct {
	device string
	port   uverbs.Port
	gid    uverbs.GID
}

// Open opens the device that suits conn, the connection to the peer. Both that
// and the peer's GID, if it is known already, may be zero.
func (o Options) Open(conn net.Conn, peer netip.Addr) (*Side, error) {
	var local netip.Addr
	if conn != nil {
		if tcp, ok := conn.LocalAddr().(*net.TCPAddr); ok {
			local = tcp.AddrPort().Addr().Unmap().WithZone("")
		}
	}
	c, err := o.choose(local, peer)
	if err != nil {
		return nil, err
	}
	dev, err := o.Machine.Open(c.device)
	if err != nil {
		return nil, err
	}
	pd, err := dev.AllocPD()
	if err != nil {
		return nil, errors.Join(err, dev.Close())
	}
	return &Side{dev, pd, c.port, c.gid, o.GIDIndex != uverbs.Optional[int]{}}, nil
}

func (o Options) choose(local, peer netip.Addr) (candidate, error) {
	names := []string{o.Device}
	if o.Device == "" {
		infos, err := o.Machine.Devices()
		if err != nil {
			return candidate{}, err
		}
		if len(infos) > 0 { // otherwise Open("") words the error
			names = nil
		}
		for _, info := range infos {
			names = append(names, info.Name)
		}
	}
	var all []candidate
	var reasons []error
	for _, name := range names {
		found, err := o.candidates(name)
		all, reasons = append(all, found...), append(reasons, err)
	}
	if len(all) == 0 {
		return candidate{}, errors.Join(reasons...)
	}
	return best(all, local, peer), nil
}

// candidates returns the addresses of a device that the options allow, or why there is none.
func (o Options) candidates(name string) (found []candidate, err error) {
	dev, err := o.Machine.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	gids, err := dev.GIDs()
	if err != nil {
		return nil, err
	}
	for _, g := range gids {
		if o.Port != 0 && g.Port != o.Port || g.Index != o.GIDIndex.Or(g.Index) {
			continue
		}
		port, err := dev.Port(g.Port)
		if err != nil {
			return nil, err
		}
		if port.State == uverbs.PortActive {
			found = append(found, candidate{name, port, g})
		}
	}
	if len(found) > 0 {
		return found, nil
	}
	port, gid := "port", "an address"
	if o.Port != 0 {
		port = fmt.Sprint("port ", o.Port)
	}
	if index, ok := o.GIDIndex.Get(); ok {
		gid = fmt.Sprint("GID index ", index)
	}
	return nil, fmt.Errorf("%s has no active %s with %s; see 'goverbs devices' and 'goverbs doctor'", name, port, gid)
}

// best prefers, in this order: a device that has Endpoints, an address that can talk to the peer's, the one
// that TCP has shown to reach the peer, RoCE v2, a routable one, IPv4.
func best(all []candidate, local, peer netip.Addr) candidate {
	rank := func(c candidate) []int {
		a := c.gid.Addr
		merits := []bool{
			c.gid.Type != uverbs.GIDIWARP,
			!peer.IsValid() || a.Is4() == peer.Is4() && a.IsLinkLocalUnicast() == peer.IsLinkLocalUnicast(),
			a == local,
			c.gid.Type != uverbs.GIDRoCEv1,
			c.gid.Type == uverbs.GIDInfiniBand || !a.IsLinkLocalUnicast(),
			c.gid.Type == uverbs.GIDInfiniBand || a.Is4(),
		}
		points := make([]int, len(merits))
		for i, has := range merits {
			if has {
				points[i] = 1
			}
		}
		return points
	}
	return slices.MaxFunc(all, func(a, b candidate) int { return slices.Compare(rank(a), rank(b)) })
}

func (s *Side) String() string {
	return fmt.Sprintf("%s port %d, GID index %d", s.Device, s.Port.Number, s.GID.Index)
}

// Alloc registers memory outside Go's heap, where a size that a peer chose ends in an error and not in a crash. The
// tools look at memory only after a completion, so its bytes may land in any order.
func (s *Side) Alloc(size int, access uverbs.Access) (*uverbs.MR, error) {
	return s.PD.CreateMR(uverbs.MRConfig{Size: size, Access: access | uverbs.AccessRelaxedOrdering,
		Placement: uverbs.OffHeap})
}

// Close closes the device and all that was made from it.
func (s *Side) Close() error { return s.Device.Close() }

// ReliableType returns the device's reliable transport.
func (s *Side) ReliableType() uverbs.QPType {
	if f := s.Device.Features(); !f.Has(uverbs.FeatureRC) && f.Has(uverbs.FeatureSRD) {
		return uverbs.SRD
	}
	return uverbs.RC
}

// A Link is a QP with one peer, whether or not its transport has connections.
type Link struct {
	*uverbs.QP
	side *Side
	dest uverbs.Dest // for datagram transports
}

// NewLink creates a QP on the side's port and address.
func (s *Side) NewLink(config uverbs.QPConfig) (*Link, error) {
	config.Port, config.GIDIndex = s.Port.Number, uverbs.Set(s.GID.Index)
	qp, err := s.PD.CreateQP(config)
	if err != nil {
		return nil, err
	}
	return &Link{QP: qp, side: s}, nil
}

// Connect makes the link ready to send to peer.
func (l *Link) Connect(peer uverbs.Endpoint) error {
	if own := l.side.GID.Addr; peer.GID.IsValid() && own.Is4() != peer.GID.Is4() {
		return fmt.Errorf("this side uses %s and the peer %s: choose GID indexes of one IP version from 'goverbs "+
			"devices'", own, peer.GID)
	}
	if t := l.Config().Type; t != uverbs.UD && t != uverbs.SRD {
		return l.QP.Connect(peer, uverbs.ConnectOptions{})
	}
	path := peer.Path()
	if path.Port = l.side.Port.Number; path.GID.IsValid() && (path.LID == 0 || l.side.fixedGID) {
		path.GIDIndex = uverbs.Set(l.side.GID.Index)
	}
	ah, err := l.side.PD.CreateAH(path)
	if err != nil {
		return err
	}
	l.dest = peer.Dest(ah)
	return l.Activate()
}

// Begin opens a batch to the peer.
func (l *Link) Begin() uverbs.Batch {
	b := l.QP.Begin()
	if l.dest.AH != nil {
		b.To(l.dest)
	}
	return b
}
