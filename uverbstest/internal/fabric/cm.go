package fabric

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/goverbs/goverbs/internal/closederr"
	"github.com/goverbs/goverbs/internal/driver"
)

// A cmState is how far an identifier has come.
type cmState uint8

const (
	cmIdle cmState = iota
	cmListening
	cmRequestSent
	cmRequestReceived
	cmReplySent
	cmReplyReceived
	cmEstablished
	cmDisconnecting // It has sent DREQ.
	cmDisconnected  // It has received DREQ, and owes the answer.
	cmMember
	cmOver
)

// A cmID implements [driver.CMID]. This file has its addresses, and handshake.go its messages.
type cmID struct {
	f      *Fabric
	host   *Host
	spec   driver.CMSpec
	origin string

	state         cmState
	port          *Port // once it has a device
	local, remote netip.AddrPort
	boundPort     uint16 // as it was asked for
	mtu           int

	events fifo[driver.CMEvent]
	ready  chan struct{}
	ended  chan struct{}
	err    error

	*exchange
}

func (h *Host) NewCMID(ctx context.Context, spec driver.CMSpec) (driver.CMID, error) {
	defer h.f.lock().unlock()
	if h.f.closed {
		return nil, driver.ErrDeviceRemoved
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	id := h.newID(spec)
	id.origin = h.f.origin()
	return id, nil
}

func (h *Host) newID(spec driver.CMSpec) *cmID {
	id := &cmID{f: h.f, host: h, spec: spec, ready: make(chan struct{}, 1), ended: make(chan struct{})}
	h.ids = append(h.ids, id)
	return id
}

// endIDs ends identifiers without a word to their peers.
func (h *Host) endIDs(which func(*cmID) bool) {
	for _, id := range slices.Clone(h.ids) {
		if which(id) {
			id.end(driver.ErrDeviceRemoved)
		}
	}
}

func (id *cmID) end(cause error) {
	if id.err != nil {
		return
	}
	id.become(cmOver)
	id.err = cause
	id.host.ids = slices.DeleteFunc(id.host.ids, func(other *cmID) bool { return other == id })
	close(id.ended)
}

// command runs f under the lock, unless the identifier or the context has ended.
func (id *cmID) command(ctx context.Context, f func() error) error {
	defer id.f.lock().unlock()
	if err := cmp.Or(ctx.Err(), id.err); err != nil {
		return err
	}
	return f()
}

func (id *cmID) raise(e driver.CMEvent) {
	id.events.push(e)
	signal(id.ready)
}

func (id *cmID) fail(kind driver.CMEventType, errno syscall.Errno) {
	id.raise(driver.CMEvent{Type: kind, Status: -int32(errno)})
}

func (id *cmID) Err() error {
	defer id.f.lock().unlock()
	return id.err
}

func (id *cmID) Next(ctx context.Context) (driver.CMEvent, error) {
	for {
		if e, ok, err := id.take(); ok || err != nil {
			return e, err
		}
		select {
		case <-id.ready:
		case <-id.ended:
		case <-ctx.Done():
			return driver.CMEvent{}, ctx.Err()
		}
	}
}

func (id *cmID) take() (e driver.CMEvent, ok bool, err error) {
	defer id.f.lock().unlock()
	if id.err != nil || id.events.len == 0 {
		return e, false, id.err
	}
	if id.events.len > 1 {
		signal(id.ready) // for another waiter
	}
	return id.events.pop(), true, nil
}

func (id *cmID) Close(context.Context) error {
	defer id.f.lock().unlock()
	id.close()
	return nil
}

func (id *cmID) close() {
	id.leave()
	id.end(closederr.ErrNetwork)
	for id.events.len > 0 {
		if request, ok := id.events.pop().Request.(*cmID); ok {
			request.close()
		}
	}
}

func (id *cmID) Bind(ctx context.Context, addr netip.AddrPort) error {
	return id.command(ctx, func() error {
		ip := addr.Addr().Unmap().WithZone("")
		if !ip.IsUnspecified() {
			switch p := id.f.portAt(ip); {
			case p == nil || p.device.host != id.host:
				return syscall.EADDRNOTAVAIL
			case !p.servesCM():
				return syscall.ENODEV
			default:
				id.port = p
			}
		}
		id.boundPort = addr.Port()
		return id.takePort(ip)
	})
}

func (p *Port) servesCM() bool { return !p.device.nic.lost && p.device.model != EFA }

// takePort gives the identifier the port that was asked for, or else a free one.
func (id *cmID) takePort(ip netip.Addr) error {
	const first, count = 32768, 28232 // Linux's default range
	if id.boundPort != 0 {
		id.local = netip.AddrPortFrom(ip, id.boundPort)
		return id.clash(id.spec.ReuseAddr)
	}
	for range count {
		id.host.lastPort = (id.host.lastPort + 1) % count
		if id.local = netip.AddrPortFrom(ip, first+id.host.lastPort); id.clash(false) == nil {
			return nil
		}
	}
	return syscall.EADDRNOTAVAIL
}

// clash answers as cma_check_port in the kernel does.
func (id *cmID) clash(reuse bool) error {
	mine := id.local.Addr()
	for _, other := range id.host.ids {
		theirs := other.local.Addr()
		switch {
		case other == id || other.spec.Space != id.spec.Space || other.local.Port() != id.local.Port():
		case reuse && other.spec.ReuseAddr && other.state != cmListening:
		case !id.spec.DualStack && !other.spec.DualStack && mine.Is4() != theirs.Is4():
		case mine.IsUnspecified() || theirs.IsUnspecified():
			return syscall.EADDRNOTAVAIL
		case mine == theirs:
			return syscall.EADDRINUSE
		}
	}
	return nil
}

func (id *cmID) Listen(ctx context.Context) error {
	return id.command(ctx, func() error {
		if err := id.clash(false); err != nil {
			return err
		}
		id.state = cmListening
		return nil
	})
}

// listener returns who takes requests for an address, or nil.
func (h *Host) listener(space driver.PortSpace, addr netip.AddrPort) *cmID {
	for _, id := range h.ids {
		ip := id.local.Addr()
		covers := ip == addr.Addr() || ip.IsUnspecified() && (ip.Is4() == addr.Addr().Is4() || id.spec.DualStack)
		if id.state == cmListening && id.spec.Space == space && id.local.Port() == addr.Port() && covers {
			return id
		}
	}
	return nil
}

// neighbourTimeout is how long ARP takes to fail.
const neighbourTimeout = 3 * time.Second

func (id *cmID) ResolveAddr(ctx context.Context, dst netip.AddrPort) error {
	return id.command(ctx, func() error {
		id.remote = netip.AddrPortFrom(dst.Addr().Unmap().WithZone(""), dst.Port())
		source := id.local.Addr()
		if id.port == nil {
			id.port, source = id.host.route(id.remote.Addr())
		}
		switch {
		case id.port == nil:
			id.fail(driver.CMAddrError, syscall.ENETUNREACH)
		case !id.port.servesCM() || id.remote.Addr().IsLoopback():
			id.fail(driver.CMAddrError, syscall.ENODEV)
		case !id.remote.Addr().IsMulticast() && !id.findsNeighbour():
			id.f.after(neighbourTimeout, func() { id.fail(driver.CMAddrError, syscall.ETIMEDOUT) })
		default:
			id.raise(driver.CMEvent{Type: driver.CMAddrResolved})
			if id.local.Port() == 0 {
				return id.takePort(source)
			}
			id.local = netip.AddrPortFrom(source, id.local.Port())
		}
		return nil
	})
}

func (id *cmID) findsNeighbour() bool {
	to := id.f.portAt(id.remote.Addr())
	return to != nil && to.link() == id.port.link() && id.f.linked(id.port, to)
}

// ResolveRoute knows the peer's MTU only on InfiniBand, where a subnet manager sees the whole path.
func (id *cmID) ResolveRoute(ctx context.Context) error {
	return id.command(ctx, func() error {
		id.mtu = id.port.mtu
		if to := id.f.portAt(id.remote.Addr()); to != nil && to.link() == driver.LinkInfiniBand {
			id.mtu = min(id.mtu, to.mtu)
		}
		id.raise(driver.CMEvent{Type: driver.CMRouteResolved})
		return nil
	})
}

func (id *cmID) Renew(ctx context.Context, mtu int) error {
	return id.command(ctx, func() error {
		id.leave()
		id.become(cmIdle)
		id.exchange, id.mtu = nil, mtu
		return id.takePort(id.local.Addr())
	})
}

func (id *cmID) Route(ctx context.Context) (route driver.CMRoute, err error) {
	err = id.command(ctx, func() error {
		route = driver.CMRoute{Local: id.local, Remote: id.remote, MTU: id.mtu}
		if id.port != nil {
			route.Device, route.Port = id.port.device.node(), id.port.number
		}
		return nil
	})
	return route, err
}

// path leads from the identifier's address to the peer's port.
func (id *cmID) path(to *Port) driver.Path {
	const hopLimit = 64
	path := driver.Path{Port: id.port.number}
	if id.port.link() == driver.LinkInfiniBand && to != nil {
		path.LID = to.lid
		return path
	}
	path.Global, path.GID, path.HopLimit, path.TrafficClass = true, id.remote.Addr().As16(), hopLimit, id.spec.TOS
	path.SourceIndex = uint8(max(slices.Index(id.port.gids, gid{id.local.Addr(), driver.GIDRoCEv2}), 0))
	return path
}

// datagramQKey is the Q_Key of rdma_cm's datagram services and groups.
const datagramQKey = 0x01234567

func (id *cmID) Join(ctx context.Context, group netip.Addr, _ bool) error {
	return id.command(ctx, func() error {
		path, raw := id.path(nil), group.As16()
		switch {
		case id.port.link() == driver.LinkInfiniBand:
			copy(path.GID[:], "\xff\x12\x40\x1b\xff\xff") // as IPoIB maps a group
			path.LID = firstMulticastLID | uint16(raw[15])
		case !group.Is4():
			return syscall.EOPNOTSUPP
		}
		id.state = cmMember
		params := driver.CMParams{QPN: multicastQP, QKey: datagramQKey}
		id.raise(driver.CMEvent{Type: driver.CMMulticastJoin, Path: path, CMParams: params})
		return nil
	})
}

// dropMemberships is what a subnet manager does to a port that has gone down.
func (p *Port) dropMemberships() {
	for _, id := range p.device.host.ids {
		if id.port == p && id.state == cmMember {
			id.state = cmOver
			id.fail(driver.CMMulticastError, syscall.ENETRESET)
		}
	}
}
