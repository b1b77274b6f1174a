package ucma

import "net/netip"

// On iWARP a listener on the IPv6 wildcard gets IPv4 peers with mapped addresses, for which the kernel finds no device
// (iw_conn_req_handler in core/cma.c). So it keeps to IPv6, and a twin on the same port takes IPv4.

// addTwin follows the listen of an ID whose spec has SplitFamilies. The twin's requests go to the same queue.
func (c *channel) addTwin(id *ID) error {
	route, err := c.route(id)
	if err != nil {
		return err
	}
	spec := id.spec
	spec.SplitFamilies = false
	twin := newID(spec, id.name)
	twin.events = id.events
	if err := c.withCredentials(func() error { return c.create(twin) }); err != nil {
		return err
	}
	id.twin = twin
	return c.inTurn(
		func() error { return c.setOptions(twin) },
		func() error { return c.bind(twin, netip.AddrPortFrom(netip.IPv4Unspecified(), route.Local.Port())) },
		func() error { return c.listen(twin) },
	)
}
