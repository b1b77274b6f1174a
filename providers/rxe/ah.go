package rxe

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// An ah is known to requests by its number, not its handle. Before Linux 5.16 it has none, and each request carries the
// whole address.
type ah struct {
	kernel.AH
	number  uint32
	address *abi.RxeAV // nil if there is a number
}

func (d *device) CreateAH(pd driver.PD, path driver.Path, _ driver.LinkLayer) (driver.AH, error) {
	var resp abi.RxeCreateAHResp
	made, err := d.Kernel.CreateAH(pd, path, kernel.Payload{Out: kernel.Bytes(&resp)})
	if err != nil {
		return nil, err
	}
	handle := &ah{AH: made, number: resp.AHNum}
	if handle.number == 0 {
		if handle.address, err = d.addressVector(path); err != nil {
			return nil, errors.Join(err, made.Destroy())
		}
	}
	return handle, nil
}

func (d *device) addressVector(path driver.Path) (*abi.RxeAV, error) {
	gids, err := d.QueryGIDs()
	i := slices.IndexFunc(gids, func(g driver.GIDEntry) bool { return g.Index == int(path.SourceIndex) })
	if err != nil || i < 0 {
		return nil, cmp.Or(err, error(syscall.ENODATA))
	}
	v := &abi.RxeAV{PortNum: path.Port, NetworkType: abi.RxeNetworkTypeIPv6, GRH: abi.RxeGlobalRoute{
		FlowLabel: path.FlowLabel, SGIDIndex: path.SourceIndex, HopLimit: path.HopLimit,
		TrafficClass: path.TrafficClass,
	}}
	copy(kernel.Bytes(&v.GRH.DGID), path.GID[:])
	putAddress(v.SGIDAddr.SockaddrIn(), v.SGIDAddr.SockaddrIn6(), gids[i].GID)
	if putAddress(v.DGIDAddr.SockaddrIn(), v.DGIDAddr.SockaddrIn6(), path.GID) {
		v.NetworkType = abi.RxeNetworkTypeIPv4
	}
	// The IP stack finds the next hop. The driver looks at the MAC address only to loop a packet back to its own
	// device.
	if slices.ContainsFunc(gids, func(g driver.GIDEntry) bool { return g.GID == path.GID }) {
		own, err := net.InterfaceByIndex(gids[i].IfIndex)
		if err != nil {
			return nil, fmt.Errorf("find the network interface of the source address: %w", err)
		}
		copy(v.DMAC[:], own.HardwareAddr)
	}
	return v, nil
}

// putAddress fills the one of two socket addresses that suits the GID.
func putAddress(v4 *abi.SockaddrIn, v6 *abi.SockaddrIn6, gid [16]byte) (is4 bool) {
	const familyIPv4, familyIPv6 = 2, 10 // Linux's
	if addr := netip.AddrFrom16(gid); addr.Is4In6() {
		v4.SinFamily = familyIPv4
		copy(kernel.Bytes(&v4.SinAddr), addr.Unmap().AsSlice())
		return true
	}
	v6.Sin6Family, *v6.Sin6Addr.In6U.U6Addr8() = familyIPv6, gid
	return false
}
