package driver

import (
	"context"
	"errors"
	"net/netip"

	"github.com/goverbs/goverbs/internal/ibta"
)

// ErrDeviceRemoved ends the CM identifiers that were bound to a device which has gone.
var ErrDeviceRemoved = errors.New("device removed")

// A ConnectionManager is a host's rdma_cm.
type ConnectionManager interface {
	// NewCMID fails with an error that matches fs.ErrNotExist if the host has no connection manager.
	NewCMID(context.Context, CMSpec) (CMID, error)
}

// A PortSpace says what kind of service the port numbers of a CM identifier name.
type PortSpace uint16

// The port spaces, numbered as in the kernel.
const (
	SpaceConnected PortSpace = 0x106
	SpaceDatagram  PortSpace = 0x111
)

// MaxBacklog is the most requests that a listener can hold.
const MaxBacklog = 1 << 16

// A CMSpec describes a CM identifier. An option that is zero has its default.
type CMSpec struct {
	Space PortSpace

	// Backlog is how many unread requests a listener holds. It refuses those beyond. It is zero for any other
	// identifier.
	Backlog int

	TOS        uint8
	AckTimeout ibta.TimeoutCode
	ReuseAddr  bool

	// DualStack and IPv6Only say whether the IPv6 wildcard takes IPv4 too.
	DualStack, IPv6Only bool
	// SplitFamilies has a listener with IPv6Only take IPv4 as well, in the way that works on iWARP.
	SplitFamilies bool

	// FailedOver is called, in a goroutine of its own, when a listener has followed its address to another link.
	FailedOver func(local netip.AddrPort)
}

// A CMID is an rdma_cm_id, which is much like a socket. It is safe for concurrent use.
//
// A method gives up if its context ends while it waits for its turn. It fails with [CMID.Err] once that is set.
type CMID interface {
	// Bind gives the identifier a local address, and with it a device unless that is a wildcard.
	Bind(context.Context, netip.AddrPort) error
	// Listen starts the flow of [CMConnectRequest]. The listener follows its address from one device to another.
	Listen(context.Context) error

	// Each of these three is answered by an event.
	ResolveAddr(context.Context, netip.AddrPort) error
	ResolveRoute(context.Context) error
	Join(ctx context.Context, group netip.Addr, sendOnly bool) error

	Route(context.Context) (CMRoute, error)
	// Renew takes an identifier that has a route back to before Connect, with a path of that MTU in bytes. Its port
	// may change, unless it was bound to one. On iWARP, which has no paths, the MTU is zero.
	Renew(ctx context.Context, mtu int) error
	// QPAttr returns the attributes that take a queue pair to a state. Its Mask means nothing.
	QPAttr(context.Context, QPState) (QPAttr, error)

	// Connect sends a connection request, or looks up a datagram service.
	Connect(context.Context, CMParams) error
	// Accept answers a request. It fails with EINVAL if the peer has withdrawn that, as do Reject and QPAttr.
	Accept(context.Context, CMParams) error
	Reject(ctx context.Context, privateData []byte) error
	// Establish confirms the peer's answer, once the queue pair is ready.
	Establish(context.Context) error
	// Disconnect starts a disconnection, or answers the peer's.
	Disconnect(context.Context) error

	// Next waits for an event.
	Next(context.Context) (CMEvent, error)
	// Err returns why the identifier can do no more, or nil.
	Err() error

	// Close wakes the waiters, and tells the peer: it refuses a request, or disconnects. If the context ends first,
	// Close returns, and the rest is done later. Closing twice is harmless.
	Close(context.Context) error
}

// A CMRoute is where a CM identifier stands. What it does not have yet is zero.
type CMRoute struct {
	Local, Remote netip.AddrPort
	Device        Node  // only its Name, Index and GUID
	DeviceErr     error // why the Name is not known
	Port          uint8
	MTU           int // of the path, in bytes
}

// CMParams is what one side tells the other in a handshake. In a [CMEvent] the two read depths are already turned to
// the receiver's point of view.
type CMParams struct {
	PrivateData         []byte
	QPN, QKey           uint32
	ReadsIn, ReadsOut   uint8
	Retries, RNRRetries uint8 // for the receiver's queue pair
	SRQ                 bool

	// IWARP has the kernel open or take a TCP connection, and move the queue pair to RTS. Both sides then get
	// [CMEstablished], and Connect itself fails if TCP does.
	IWARP bool
}

// A CMEventType says what happened to a CM identifier.
type CMEventType uint32

// The events, numbered as the kernel's rdma_cm_event_type.
const (
	CMAddrResolved CMEventType = iota
	CMAddrError
	CMRouteResolved
	CMRouteError
	CMConnectRequest
	CMConnectResponse
	CMConnectError
	CMUnreachable // It comes only during a handshake.
	CMRejected
	CMEstablished
	CMDisconnected
	_
	CMMulticastJoin
	CMMulticastError
)

// A CMEvent is something that happened to a CM identifier.
type CMEvent struct {
	Type CMEventType
	// Status is a negative errno, the reason of a rejection, or the status of a lookup.
	Status int32
	CMParams

	// Path leads to a datagram service or a multicast group.
	Path Path
	// Request is the new identifier of a connection request. The reader must close it.
	Request CMID
}
