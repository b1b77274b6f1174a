package machine

import (
	"io"
	"net"
	"net/netip"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// RouteSource connects a UDP socket, which looks the route up and sends no packet.
func (host) RouteSource(peer netip.Addr) (netip.Addr, error) {
	const rocePort = 4791
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(peer.Unmap(), rocePort)))
	if err != nil {
		return netip.Addr{}, err
	}
	local, _ := conn.LocalAddr().(*net.UDPAddr)
	return local.AddrPort().Addr().Unmap().WithZone(""), conn.Close()
}

// JoinGroup joins through a socket that is never read.
func (host) JoinGroup(ifIndex int, group netip.Addr) (io.Closer, error) {
	iface, err := net.InterfaceByIndex(ifIndex)
	if err != nil {
		return nil, err
	}
	network := "udp6"
	if group.Is4() {
		network = "udp4"
	}
	conn, err := net.ListenMulticastUDP(network, iface, &net.UDPAddr{IP: group.AsSlice()})
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (host) Interfaces() ([]driver.Interface, error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	addrs, err := kernel.InterfaceAddrs()
	list := make([]driver.Interface, len(links))
	for i, link := range links {
		list[i] = driver.Interface{Index: link.Index, Name: link.Name, MAC: link.HardwareAddr, Addrs: addrs[link.Index]}
	}
	return list, err
}
