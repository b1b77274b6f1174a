package uverbs

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/goverbs/goverbs/internal/driver"
)

var errOnlyByCM = faultf(ErrNotSupported,
	"on iWARP a QP has no Endpoint, and only the connection manager connects it; use package rdmacm")

var errTCPEnded = errors.New("its TCP connection has ended; the peer has closed it, or has refused a request for " +
	"its key or for want of a receive")

// sinkAccess returns the right that the buffer of a read needs. An iWARP peer answers with a write to that buffer's
// key. siw would do without the right, and a card would not.
func (d *Device) sinkAccess() Access {
	if d.attr.IWARP {
		return AccessRemoteWrite
	}
	return AccessLocalWrite
}

// interfaceGIDs lists the addresses of an iWARP device. Its table has only the MAC address of each port, which leads to
// the network interfaces that the port serves.
func (d *Device) interfaceGIDs(entries []driver.GIDEntry) (gids []GID, err error) {
	const macLength = 6
	interfaces, err := d.host.system().Interfaces()
	if err != nil {
		return nil, fmt.Errorf("list the network interfaces: %w", err)
	}
	for _, e := range entries {
		for _, i := range interfaces {
			if !bytes.Equal(i.MAC, e.GID[:macLength]) {
				continue
			}
			for _, addr := range i.Addrs {
				gids = append(gids, GID{addr, int(e.Port), len(gids), GIDIWARP, i.Index})
			}
		}
	}
	return gids, nil
}
