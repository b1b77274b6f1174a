package rdmacm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/hostport"
	"github.com/goverbs/goverbs/uverbs"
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

// A path is a Route with what identifies its device, whose name may change.
type path struct {
	Route
	host   uverbs.Host
	device driver.Node
	mtu    int // zero for datagrams
}

// pathOf returns as much of the path as is known, also with an error.
func pathOf(ctx context.Context, id driver.CMID, host uverbs.Host) (*path, error) {
	raw, err := id.Route(ctx)
	p := &path{Route{raw.Local, raw.Remote, raw.Device.Name, int(raw.Port)}, host, raw.Device, raw.MTU}
	switch guid := uverbs.GUID(raw.Device.GUID); {
	case err != nil || raw.DeviceErr == nil:
		return p, err
	case errors.Is(raw.DeviceErr, syscall.ENODEV):
		return p, fmt.Errorf("%w: the route leads through device %v, which this process cannot see", uverbs.ErrNoDevice,
			guid)
	default:
		return p, fmt.Errorf("find the name of device %v: %w", guid, raw.DeviceErr)
	}
}

func (p *path) uses(dev *uverbs.Device) bool {
	if dev == nil || dev.Host() != p.host {
		return false
	}
	info := dev.Info()
	return p.device.Same(driver.Node{Name: info.Name, Index: info.Index, GUID: uint64(info.GUID)})
}

// await takes the identifier's next event, which must be of the given type.
func await(ctx context.Context, id driver.CMID, want driver.CMEventType) (driver.CMEvent, error) {
	e, err := id.Next(ctx)
	if err == nil && e.Type != want {
		err = eventError(e)
	}
	return e, err
}

// resolve returns an identifier that is bound to a device which reaches address.
func resolve(ctx context.Context, space driver.PortSpace, address string, cfg Config) (driver.CMID, *path, error) {
	addrs, err := lookup(ctx, address, cfg)
	if err == nil {
		addrs, err = hostport.Own(addrs, cfg.family(), cfg.system())
	}
	if err != nil {
		return nil, nil, Route{}.failure("resolve", err)
	}
	var found *path
	id, err := hostport.First(ctx, addrs, func(addr netip.AddrPort) (driver.CMID, error) {
		id, err := cfg.system().NewCMID(ctx, cfg.spec(space))
		if err == nil {
			if found, err = resolveAddr(ctx, id, space, addr, cfg); err == nil {
				return id, nil
			}
			_ = id.Close(ctx) // err says more
		}
		if ctx.Err() == nil {
			err = cfg.deviceFault(explain(err))
		}
		return nil, failure("resolve", cfg.Source, addr, err)
	})
	return id, found, err
}

func lookup(ctx context.Context, address string, cfg Config) ([]netip.AddrPort, error) {
	if err := cmp.Or(ctx.Err(), cfg.check()); err != nil {
		return nil, err
	}
	return hostport.Lookup(ctx, cfg.family(), address)
}

func (c Config) family() hostport.Family {
	switch source := c.Source.Addr().Unmap(); {
	case source.Is4():
		return hostport.IPv4
	case source.Is6():
		return hostport.IPv6
	}
	return hostport.Any
}

func resolveAddr(ctx context.Context, id driver.CMID, space driver.PortSpace, addr netip.AddrPort, cfg Config) (*path, error) {
	if cfg.Source.IsValid() {
		if err := cfg.bind(ctx, id, cfg.Source); err != nil {
			return nil, err
		}
	}
	if err := id.ResolveAddr(ctx, addr); err != nil {
		return nil, explainRoute(addr, cfg.explainBind(netip.AddrPortFrom(netip.IPv4Unspecified(), 0), err))
	}
	if _, err := await(ctx, id, driver.CMAddrResolved); err != nil {
		return nil, err
	}
	// A datagram identifier may join a group only while it has no route.
	if space == driver.SpaceConnected {
		if err := resolveRoute(ctx, id, addr); err != nil {
			return nil, err
		}
	}
	return pathOf(ctx, id, cfg.Host)
}

func resolveRoute(ctx context.Context, id driver.CMID, addr netip.AddrPort) error {
	if err := id.ResolveRoute(ctx); err != nil {
		return explainRoute(addr, err)
	}
	_, err := await(ctx, id, driver.CMRouteResolved)
	return err
}

func explainRoute(addr netip.AddrPort, err error) error {
	var errno syscall.Errno
	if ip := addr.Addr(); errors.As(err, &errno) && (ip.IsLoopback() || ip.IsUnspecified()) {
		return unreachable(noDevice("has a loopback address; use the address of the device's own interface"), errno)
	}
	return err
}
