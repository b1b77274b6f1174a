package rdmacm

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/ucma"
	"github.com/goverbs/goverbs/uverbs"
)

// ErrDisconnected is what [Conn.Err] matches after a disconnection by either
// side, which includes the end of the peer's process.
var ErrDisconnected = errors.New("disconnected")

var errRemoved = fmt.Errorf("%w: it was removed", uverbs.ErrDeviceLost)

// Reason is why a connection or a lookup was rejected, in the numbering of the
// InfiniBand specification.
type Reason uint16

// The reasons that programs meet most.
const (
	// ReasonNoListener means that nothing listens on the port.
	ReasonNoListener Reason = abi.CMRejInvalidServiceID
	// ReasonRefused means that the peer's program said no, or that its backlog was full.
	ReasonRefused Reason = abi.CMRejConsumerDefined
	// ReasonTimeout means that the peer stopped waiting.
	ReasonTimeout Reason = abi.CMRejTimeout
)

var reasons = [...]string{
	abi.CMRejNoQP:                      "the peer has no queue pair to spare",
	abi.CMRejNoEEC:                     "the peer has no end-to-end context to spare",
	abi.CMRejNoResources:               "the peer is out of resources",
	ReasonTimeout:                      "the peer stopped waiting",
	abi.CMRejUnsupported:               "the peer does not support the request",
	abi.CMRejInvalidCommID:             "the peer does not know this connection",
	abi.CMRejInvalidCommInstance:       "the peer does not know this instance of the connection",
	ReasonNoListener:                   "nothing listens on that port",
	abi.CMRejInvalidTransportType:      "the peer does not take this type of queue pair",
	abi.CMRejStaleConn:                 "the peer still has an older connection to this queue pair",
	abi.CMRejRdcNotExist:               "the reliable datagram channel does not exist",
	abi.CMRejInvalidGID:                "the peer does not have the path's GID",
	abi.CMRejInvalidLID:                "the peer does not have the path's LID",
	abi.CMRejInvalidSL:                 "the peer does not take the service level",
	abi.CMRejInvalidTrafficClass:       "the peer does not take the traffic class",
	abi.CMRejInvalidHopLimit:           "the peer does not take the hop limit",
	abi.CMRejInvalidPacketRate:         "the peer does not take the packet rate",
	abi.CMRejInvalidAltGID:             "the peer does not have the alternate path's GID",
	abi.CMRejInvalidAltLID:             "the peer does not have the alternate path's LID",
	abi.CMRejInvalidAltSL:              "the peer does not take the alternate service level",
	abi.CMRejInvalidAltTrafficClass:    "the peer does not take the alternate traffic class",
	abi.CMRejInvalidAltHopLimit:        "the peer does not take the alternate hop limit",
	abi.CMRejInvalidAltPacketRate:      "the peer does not take the alternate packet rate",
	abi.CMRejPortCMRedirect:            "the peer points to another connection manager",
	abi.CMRejPortRedirect:              "the peer points to another port",
	abi.CMRejInvalidMTU:                "the peer does not take the path's MTU",
	abi.CMRejInsufficientRespResources: "the peer cannot serve so many reads at once",
	ReasonRefused:                      "the peer's program refused, or its backlog is full",
	abi.CMRejInvalidRNRRetry:           "the peer does not take the count of RNR retries",
	abi.CMRejDuplicateLocalCommID:      "the peer already has a connection with this identifier",
	abi.CMRejInvalidClassVersion:       "the peer speaks another version of the protocol",
	abi.CMRejInvalidFlowLabel:          "the peer does not take the flow label",
	abi.CMRejInvalidAltFlowLabel:       "the peer does not take the alternate flow label",
	abi.CMRejVendorOptionNotSupported:  "the peer does not support a vendor's option",
}

// String gives the reason in words.
func (r Reason) String() string {
	if int(r) < len(reasons) && reasons[r] != "" {
		return reasons[r]
	}
	return fmt.Sprintf("unknown reason %d", uint16(r))
}

// RejectError is the peer's answer of no. It matches [syscall.ECONNREFUSED].
type RejectError struct {
	Reason Reason
	// PrivateData is what the peer passed to [Request.Reject], padded with zeros.
	PrivateData []byte
}

func (e *RejectError) Error() string { return "rejected: " + e.Reason.String() }

// Unwrap returns [syscall.ECONNREFUSED].
func (e *RejectError) Unwrap() error { return syscall.ECONNREFUSED }

// lookupReason translates the status of a failed lookup.
func lookupReason(status int32) Reason {
	switch status {
	case abi.SIDRUnsupported:
		return ReasonNoListener
	case abi.SIDRNoQP:
		return abi.CMRejNoQP
	case abi.SIDRRedirect:
		return abi.CMRejPortCMRedirect
	case abi.SIDRUnsupportedVersion:
		return abi.CMRejInvalidClassVersion
	}
	return ReasonRefused
}

// eventError words an event that came in place of the one awaited.
func eventError(e ucma.Event) error {
	errno := syscall.Errno(-e.Status)
	switch {
	case e.Type == abi.CMEventRejected:
		return &RejectError{Reason(e.Status), e.PrivateData}
	case e.Type == abi.CMEventUnreachable && e.Status > 0:
		return &RejectError{lookupReason(e.Status), e.PrivateData}
	case e.Type == abi.CMEventDisconnected:
		return ErrDisconnected
	case e.Type == abi.CMEventAddrError && errno == syscall.ENODEV:
		return unreachable("the route to it does not lead through an RDMA device", errno)
	case e.Type == abi.CMEventAddrError:
		return unreachable("its address cannot be resolved; check that ping reaches it", errno)
	case e.Type == abi.CMEventRouteError:
		return unreachable("the fabric has no path to it", errno)
	case e.Type == abi.CMEventUnreachable:
		return unreachable("its connection manager does not answer; check that it has an RDMA device on that address", errno)
	case e.Status < 0:
		return fmt.Errorf("the connection manager failed (event %d): %w", e.Type, errno)
	}
	return fmt.Errorf("the connection manager sent the unexpected event %d", e.Type)
}

func unreachable(why string, errno error) error {
	return fmt.Errorf("%w: %s (%w)", uverbs.ErrUnreachable, why, errno)
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", uverbs.ErrInvalid, fmt.Sprintf(format, args...))
}

// failure puts the operation and the addresses before a cause. It returns nil
// for a nil cause.
func failure(op string, local, remote netip.AddrPort, cause error) error {
	switch {
	case cause == nil:
		return nil
	case errors.Is(cause, ucma.ErrDeviceRemoved):
		cause = errRemoved
	case cause == errors.ErrUnsupported: //nolint:errorlint // the bare value means the platform
		cause = uverbs.ErrNotSupported
	}
	if !remote.IsValid() {
		local, remote = remote, local
	}
	return &net.OpError{Op: op, Net: "rdma", Source: netAddr(local), Addr: netAddr(remote), Err: cause}
}

func netAddr(addr netip.AddrPort) net.Addr {
	if !addr.IsValid() {
		return nil
	}
	return net.TCPAddrFromAddrPort(addr)
}
