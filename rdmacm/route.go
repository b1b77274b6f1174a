package rdmacm

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	"github.com/goverbs/goverbs/internal/hostport"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/ucma"
)

// Route is the two ends of a connection, and the local device between them.
type Route struct {
	Local, Remote netip.AddrPort
	// Device is the name to pass to [uverbs.Open], and Port the port on it
	// for [uverbs.QPConfig].
	Device string
	Port   int
}

func (r Route) failure(op string, cause error) error { return failure(op, r.Local, r.Remote, cause) }

// resolveTimeout bounds each of the kernel's searches for an address and a path.
const resolveTimeout = 5 * time.Second

// await takes the ID's next event, which must be of the given type.
func await(ctx context.Context, id *ucma.ID, want abi.CMEventType) (ucma.Event, error) {
	e, err := id.Next(ctx)
	if err == nil && e.Type != want {
		err = eventError(e)
	}
	return e, err
}

// resolve returns an ID that is bound to a device which reaches address.
func resolve(ctx context.Context, space ucma.PortSpace, address string, cfg Config) (*ucma.ID, Route, error) {
	addrs, err := lookup(ctx, address, cfg)
	if err != nil {
		return nil, Route{}, Route{}.failure("resolve", err)
	}
	var route Route
	id, err := hostport.First(ctx, addrs, func(addr netip.AddrPort) (*ucma.ID, error) {
		id, err := ucma.New(space)
		if err != nil {
			return nil, failure("resolve", cfg.Source, addr, err)
		}
		if route, err = resolveAddr(ctx, id, space, addr, cfg); err != nil {
			_ = id.Close() // err says more
			return nil, failure("resolve", cfg.Source, addr, err)
		}
		return id, nil
	})
	return id, route, err
}

func lookup(ctx context.Context, address string, cfg Config) ([]netip.AddrPort, error) {
	if err := cmp.Or(ctx.Err(), cfg.check(), devices.check()); err != nil {
		return nil, err
	}
	family := hostport.Any
	if source := cfg.Source.Addr().Unmap(); source.Is4() {
		family = hostport.IPv4
	} else if source.Is6() {
		family = hostport.IPv6
	}
	return hostport.Lookup(ctx, family, address)
}

func resolveAddr(ctx context.Context, id *ucma.ID, space ucma.PortSpace, addr netip.AddrPort, cfg Config) (Route, error) {
	if err := cfg.apply(id, space); err != nil {
		return Route{}, err
	}
	if cfg.Source.IsValid() {
		if err := bind(id, cfg.Source); err != nil {
			return Route{}, err
		}
	}
	if err := id.ResolveAddr(addr, resolveTimeout); err != nil {
		return Route{}, explainRoute(addr, err)
	}
	if _, err := await(ctx, id, abi.CMEventAddrResolved); err != nil {
		return Route{}, err
	}
	// A datagram ID may join a group only while it has no route.
	if space == ucma.Connected {
		if err := resolveRoute(ctx, id, addr); err != nil {
			return Route{}, err
		}
	}
	return routeOf(id)
}

func resolveRoute(ctx context.Context, id *ucma.ID, addr netip.AddrPort) error {
	if err := id.ResolveRoute(resolveTimeout); err != nil {
		return explainRoute(addr, err)
	}
	_, err := await(ctx, id, abi.CMEventRouteResolved)
	return err
}

func explainRoute(addr netip.AddrPort, err error) error {
	if ip := addr.Addr(); ip.IsLoopback() || ip.IsUnspecified() {
		return unreachable("no RDMA device has a loopback address; use the address of the device's own interface", err)
	}
	return err
}

func routeOf(id *ucma.ID) (Route, error) {
	raw, err := id.Route()
	if err != nil {
		return Route{}, err
	}
	name, err := devices.name(raw)
	return Route{Local: raw.Local, Remote: raw.Remote, Device: name, Port: int(raw.Port)}, err
}
