package ucma

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// The kernel's identifiers only go forward. To go back, an ID gets a new one.

// replace destroys the kernel's side of id, and makes another that is bound to local.
func (c *channel) replace(id *ID, local netip.AddrPort, then func() error) error {
	return c.inTurn(
		func() error { return c.release(id) },
		func() error { return c.create(id) },
		func() error { return c.setOptions(id) },
		func() error { return c.bind(id, local) },
		then,
	)
}

// lose ends an ID that could not be replaced, and returns the reason that it ended for.
func (id *ID) lose(local netip.AddrPort, cause error) error {
	id.end(fmt.Errorf("the address %v was lost: %w", local, cause))
	return id.Err()
}

// listenAgain follows a bond's failover. A listener on one address is bound to the device that had it at the time,
// and the kernel only tells it that this may have changed (cma_netdev_change in core/cma.c).
func (c *channel) listenAgain(id *ID) error {
	route, err := c.route(id)
	if err == nil {
		go id.follow(route.Local)
	}
	return err
}

// A failover deletes the bond's GIDs and adds them again, in the background (netdevice_event in core/roce_gid_mgmt.c).
// Until that is done, no device has the address, or the old one does.
// Only the first pause guards against the latter.
const (
	failoverPause    = 50 * time.Millisecond
	failoverPatience = 10 * time.Second
)

// follow listens on local again, once a device has it. It waits off the thread, which has other IDs to serve.
func (id *ID) follow(local netip.AddrPort) {
	for deadline := time.Now().Add(failoverPatience); ; {
		time.Sleep(failoverPause)
		err := id.command(context.Background(), func(c *channel) error {
			return c.replace(id, local, func() error { return c.listen(id) })
		})
		absent := errors.Is(err, syscall.ENODEV) || errors.Is(err, syscall.EADDRNOTAVAIL)
		switch {
		case err == nil:
			if id.spec.FailedOver != nil {
				id.spec.FailedOver(local)
			}
			return
		case !absent || id.Err() != nil || time.Now().After(deadline):
			_ = id.lose(local, err) // The ID itself reports this.
			return
		}
	}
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
		if err := c.replace(id, local, func() error { return c.resolveAddr(id, route.Remote) }); err != nil {
			return id.lose(local, err)
		}
		return nil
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
