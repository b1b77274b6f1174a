package rdmacm

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/uverbs"
)

// bind gives id a local address.
func (c Config) bind(ctx context.Context, id driver.CMID, addr netip.AddrPort) error {
	if addr.Addr().IsLoopback() {
		return fmt.Errorf("%w has the loopback address %v, which the kernel would take for every device; use the "+
			"address of one (%w)", uverbs.ErrNoDevice, addr.Addr(), syscall.EADDRNOTAVAIL)
	}
	return c.explainBind(addr, id.Bind(ctx, addr))
}

// explainBind tells apart what the kernel does not. It answers EADDRNOTAVAIL to an address that the host lacks, but
// also when the ports have run out, and when a port is taken and either party has a wildcard (cma_check_port in
// core/cma.c).
func (c Config) explainBind(addr netip.AddrPort, err error) error {
	missing := errors.Is(err, syscall.EADDRNOTAVAIL)
	switch {
	case errors.Is(err, syscall.ENODEV), missing && !c.hasAddr(addr.Addr()):
		return fmt.Errorf("%w of this host has the address %v (%w)", uverbs.ErrNoDevice, addr.Addr(), err)
	case missing && addr.Port() == 0:
		return fmt.Errorf("no port is free; close connections, or widen the sysctl net.ipv4.ip_local_port_range (%w)",
			err)
	case missing, errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("another listener or connection has port %d (%w)", addr.Port(), syscall.EADDRINUSE)
	case errors.Is(err, syscall.EACCES) && addr.Port() != 0:
		return fmt.Errorf("port %d needs CAP_NET_BIND_SERVICE (%w)", addr.Port(), err)
	}
	return err
}

func (c Config) hasAddr(addr netip.Addr) bool {
	interfaces, _ := c.system().Interfaces() // Without a list, the kernel's word stands.
	addr = addr.Unmap().WithZone("")
	return addr.IsUnspecified() || slices.ContainsFunc(interfaces, func(i driver.Interface) bool {
		return slices.Contains(i.Addrs, addr)
	})
}

// deviceFault says why no device of the host can serve, or returns nil. Having none at all counts only after a failure,
// since a listener on a wildcard also serves the devices that come later.
func (c Config) deviceFault(failure error) error {
	nodes, err := c.system().Nodes()
	switch {
	case err != nil || slices.ContainsFunc(nodes, func(n driver.Node) bool { return !n.NoCM }):
		return failure
	case len(nodes) > 0:
		return fmt.Errorf("%w: %w of this host has a connection manager, as EFA has none; exchange Endpoints and "+
			"use SRD",
			uverbs.ErrNotSupported, uverbs.ErrNoDevice)
	case failure != nil && !errors.Is(failure, uverbs.ErrNoDevice):
		return fmt.Errorf("this host has %w: %w", uverbs.ErrNoDevice, failure)
	}
	return failure
}
