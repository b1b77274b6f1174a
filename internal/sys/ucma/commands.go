package ucma

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/goverbs/goverbs/internal/sys/abi"
)

// send runs a command that has no reply. The handle never changes, so a
// request can be built on any thread.
func (id *ID) send(cmd abi.CMCmd, request []byte) error {
	return id.command(func(c *channel) error { return c.write(cmd, request, nil) })
}

// Bind gives the ID a local address, and with it a device unless it is a wildcard.
func (id *ID) Bind(addr netip.AddrPort) error {
	raw, err := encodeAddr(addr)
	if err != nil {
		return err
	}
	return id.send(abi.CMCmdBindIP, bytesOf(&abi.CMBindIP{ID: id.handle, Addr: raw}))
}

// Listen starts the flow of connection requests.
func (id *ID) Listen() error {
	// Zero asks for the kernel's longest backlog. The ID's queue is the limit.
	return id.send(abi.CMCmdListen, bytesOf(&abi.CMListen{ID: id.handle}))
}

// ResolveAddr starts the search for a device that reaches dst.
func (id *ID) ResolveAddr(dst netip.AddrPort, timeout time.Duration) error {
	raw, err := encodeAddr(dst)
	if err != nil {
		return err
	}
	request := abi.CMResolveIP{ID: id.handle, DstAddr: raw, TimeoutMs: uint32(timeout.Milliseconds())}
	return id.send(abi.CMCmdResolveIP, bytesOf(&request))
}

// ResolveRoute starts the search for a path to the resolved address.
func (id *ID) ResolveRoute(timeout time.Duration) error {
	return id.send(abi.CMCmdResolveRoute, bytesOf(&abi.CMResolveRoute{ID: id.handle, TimeoutMs: uint32(timeout.Milliseconds())}))
}

// Route is where an ID stands. The device's fields are zero until it has one.
type Route struct {
	Local, Remote netip.AddrPort
	DeviceIndex   uint32
	GUID          uint64
	Port          uint8
}

// Route returns the ID's addresses and device.
func (id *ID) Route() (Route, error) {
	var reply abi.CMQueryRouteResp
	err := id.command(func(c *channel) error {
		request := abi.CMQuery{Response: c.scratch.replyAddress(), ID: id.handle}
		return c.write(abi.CMCmdQueryRoute, bytesOf(&request), bytesOf(&reply))
	})
	return Route{
		Local: decodeAddr(reply.SrcAddr), Remote: decodeAddr(reply.DstAddr),
		DeviceIndex: reply.IbdevIndex, GUID: abi.BE64(reply.NodeGUID).Get(), Port: reply.PortNum,
	}, err
}

// QPAttr returns the attributes that take a queue pair to the given state.
func (id *ID) QPAttr(state uint32) (abi.QPAttr, error) {
	var reply abi.QPAttr
	err := id.command(func(c *channel) error {
		request := abi.CMInitQPAttr{Response: c.scratch.replyAddress(), ID: id.handle, QPState: state}
		return c.write(abi.CMCmdInitQPAttr, bytesOf(&request), bytesOf(&reply))
	})
	return reply, err
}

// Connect sends a connection request, or looks up a datagram service.
func (id *ID) Connect(p Params) error {
	return id.send(abi.CMCmdConnect, bytesOf(&abi.CMConnect{ID: id.handle, ConnParam: p.encode()}))
}

// Accept answers a request. The ID gets events from then on.
func (id *ID) Accept(p Params) error {
	return id.send(abi.CMCmdAccept, bytesOf(&abi.CMAccept{ID: id.handle, UID: id.cookie, ConnParam: p.encode()}))
}

// Establish confirms the peer's answer, once the queue pair is ready.
func (id *ID) Establish() error {
	return id.send(abi.CMCmdAccept, bytesOf(&abi.CMAccept{ID: id.handle}))
}

// Reject refuses a request.
func (id *ID) Reject(privateData []byte) error {
	request := abi.CMReject{ID: id.handle}
	request.PrivateDataLen = uint8(copy(request.PrivateData[:], privateData))
	return id.send(abi.CMCmdReject, bytesOf(&request))
}

// Disconnect starts a disconnection, or answers the peer's.
func (id *ID) Disconnect() error {
	return id.send(abi.CMCmdDisconnect, bytesOf(&abi.CMDisconnect{ID: id.handle}))
}

// Join starts joining a multicast group. Closing the ID leaves it.
func (id *ID) Join(group netip.Addr, sendOnly bool) error {
	raw, err := encodeAddr(netip.AddrPortFrom(group, 0))
	if err != nil {
		return err
	}
	request := abi.CMJoinMcast{ID: id.handle, UID: id.cookie, AddrSize: addrSize(raw)}
	copy(bytesOf(&request.Addr), bytesOf(&raw))
	if sendOnly {
		request.JoinFlags = abi.CMMCJoinFlagSendonlyFullmember
	}
	return id.command(func(c *channel) error {
		request.Response = c.scratch.replyAddress()
		return c.write(abi.CMCmdJoinMcast, bytesOf(&request), bytesOf(new(abi.CMCreateIDResp)))
	})
}

// SetTOS sets the type of service, before the route is resolved.
func (id *ID) SetTOS(tos uint8) error { return id.setOption(abi.CMOptionIDTOS, []byte{tos}) }

// SetReuseAddr lets other IDs that ask for it bind the same address.
func (id *ID) SetReuseAddr() error { return id.setFlag(abi.CMOptionIDReuseaddr, true) }

// SetSingleFamily says whether an IPv6 wildcard leaves IPv4 out.
func (id *ID) SetSingleFamily(on bool) error { return id.setFlag(abi.CMOptionIDAfonly, on) }

// SetAckTimeout sets the code of the acknowledgement timeout.
func (id *ID) SetAckTimeout(code uint8) error {
	return id.setOption(abi.CMOptionIDACKTimeout, []byte{code})
}

func (id *ID) setFlag(name uint32, on bool) error {
	var value uint32
	if on {
		value = 1
	}
	return id.setOption(name, binary.LittleEndian.AppendUint32(nil, value))
}

func (id *ID) setOption(name uint32, value []byte) error {
	return id.command(func(c *channel) error {
		// The command has no reply, so the value can lie in its place.
		copy(c.scratch.reply[:], value)
		request := abi.CMSetOption{
			ID: id.handle, Level: abi.CMOptionID, Optname: name,
			Optval: c.scratch.replyAddress(), Optlen: uint32(len(value)),
		}
		return c.write(abi.CMCmdSetOption, bytesOf(&request), nil)
	})
}
