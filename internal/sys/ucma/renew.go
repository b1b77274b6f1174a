package ucma

import (
	"context"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// The kernel's identifiers only go forward. To go back, an ID gets a new one.

// replace destroys the kernel's side of id, and makes another that is bound to local. If that fails, the ID ends.
func (c *channel) replace(id *ID, local netip.AddrPort, then func() error) error {
	err := c.inTurn(
		func() error { return c.release(id) },
		func() error { return c.create(id) },
		func() error { return c.setOptions(id) },
		func() error { return c.bind(id, local) },
		then,
	)
	if err != nil {
		id.end(fmt.Errorf("the address %v was lost: %w", local, err))
		return id.Err()
	}
	return nil
}

// listenAgain follows a bond's failover. A listener on one address is bound to the device that had it at the time,
// and the kernel only tells it that this may have changed (cma_netdev_change in core/cma.c).
func (c *channel) listenAgain(id *ID) error {
	route, err := c.route(id)
	if err != nil {
		return err
	}
	// The ID itself reports a failure of this.
	if c.replace(id, route.Local, func() error { return c.listen(id) }) == nil && id.spec.FailedOver != nil {
		go id.spec.FailedOver(route.Local)
	}
	return nil
}

// pathReply is the answer to a query of the first path.
type pathReply struct {
	abi.CMQueryPathResp
	first abi.PathRecData
}

// pathMTUByte is where a path record has its MTU, in the low six bits (path_rec_table in core/sa_query.c).
const pathMTUByte = 54

func (id *ID) Renew(ctx context.Context, mtu int) error {
	var path pathReply
	err := id.command(ctx, func(c *channel) error {
		route, err := c.route(id)
		if err != nil {
			return err
		}
		query := abi.CMQuery{Response: c.scratch.replyAddress(), ID: id.handle, Option: abi.CMQueryOptionPath}
		if err := c.write(abi.CMCmdQuery, bytesOf(&query), bytesOf(&path)); err != nil {
			return err
		}
		id.handshaking = false
		local := netip.AddrPortFrom(route.Local.Addr(), id.bound.Port())
		return c.replace(id, local, func() error { return c.resolveAddr(id, route.Remote) })
	})
	if err == nil {
		err = id.await(ctx, driver.CMAddrResolved, driver.CMAddrError)
	}
	if err != nil {
		return err
	}

	if mtu == 0 {
		err = id.ResolveRoute(ctx)
	} else {
		err = id.setPath(ctx, &path.first, mtu)
	}
	if err != nil {
		return err
	}
	return id.await(ctx, driver.CMRouteResolved, driver.CMRouteError)
}

func (id *ID) setPath(ctx context.Context, path *abi.PathRecData, mtu int) error {
	const selector = 0xc0
	code, _ := ibta.EncodeMTU(mtu)
	field := &bytesOf(&path.PathRec)[pathMTUByte]
	*field = *field&selector | uint8(code)
	return id.command(ctx, func(c *channel) error {
		return c.setOption(id, abi.CMOptionIB, abi.CMOptionIBPath, bytesOf(path))
	})
}

// await passes over what is left of the kernel's earlier identifier.
func (id *ID) await(ctx context.Context, success, failure driver.CMEventType) error {
	for {
		switch e, err := id.Next(ctx); {
		case err != nil || e.Type == success:
			return err
		case e.Type == failure:
			return fmt.Errorf("the route to the peer was lost: %w", syscall.Errno(-e.Status))
		}
	}
}
