package rdmacm

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/internal/refusal"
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
	ReasonNoListener = Reason(ibta.RejectInvalidServiceID)
	// ReasonRefused means that the peer's program said no, or that its backlog was full.
	ReasonRefused = Reason(ibta.RejectConsumer)
	// ReasonTimeout means that the peer stopped waiting.
	ReasonTimeout = Reason(ibta.RejectTimeout)
)

// String gives the reason in words.
func (r Reason) String() string { return ibta.RejectReason(r).String() }

// RejectError is the peer's answer of no. It matches [syscall.ECONNREFUSED].
type RejectError struct {
	Reason Reason
	// PrivateData is what the peer passed to [Request.Reject], padded with zeros.
	PrivateData []byte
}

func (e *RejectError) Error() string {
	if note, _ := refusal.Parse(e.PrivateData); note.MTU != 0 {
		return fmt.Sprintf("rejected: %s, only up to %d", e.Reason, note.MTU)
	}
	return "rejected: " + e.Reason.String()
}

// rejection takes the reason from the listener's note, if there is one.
func rejection(reason ibta.RejectReason, privateData []byte) error {
	if note, ok := refusal.Parse(privateData); ok && reason == ibta.RejectConsumer {
		reason = note.Reason
	}
	return &RejectError{Reason(reason), privateData}
}

// Unwrap returns [syscall.ECONNREFUSED].
func (e *RejectError) Unwrap() error { return syscall.ECONNREFUSED }

// eventError words an event that came in place of the one awaited.
func eventError(e driver.CMEvent) error {
	errno := syscall.Errno(-e.Status)
	switch {
	case e.Type == driver.CMRejected && e.Status < 0: // iWARP gives no reason.
		return rejection(ibta.RejectConsumer, padded(e.PrivateData, MaxRejectData))
	case e.Type == driver.CMRejected:
		return rejection(ibta.RejectReason(e.Status), e.PrivateData)
	case e.Type == driver.CMUnreachable && e.Status > 0:
		return rejection(ibta.LookupStatus(e.Status).Reason(), e.PrivateData)
	case e.Type == driver.CMDisconnected:
		return ErrDisconnected
	case e.Type == driver.CMAddrError && errno == syscall.ENODEV:
		return unreachable(noDevice("has the interface that the route to it leads through"), errno)
	case e.Type == driver.CMAddrError:
		return unreachable(errors.New("its address cannot be resolved; check that ping reaches it"), errno)
	case e.Type == driver.CMRouteError:
		return unreachable(errors.New("the fabric has no path to it"), errno)
	case e.Type == driver.CMUnreachable:
		const why = "its connection manager does not answer; check that it has an RDMA device on that address"
		return unreachable(errors.New(why), errno)
	case e.Type == driver.CMMulticastError:
		return unreachable(errors.New("the subnet manager has refused or dropped the membership of the group"), errno)
	case e.Status < 0:
		return fmt.Errorf("the connection manager failed (event %d): %w", e.Type, errno)
	}
	return fmt.Errorf("the connection manager sent the unexpected event %d", e.Type)
}

func unreachable(why error, errno syscall.Errno) error {
	return fmt.Errorf("%w: %w (%w)", uverbs.ErrUnreachable, why, errno)
}

func noDevice(which string) error { return fmt.Errorf("%w %s", uverbs.ErrNoDevice, which) }

// errnoWords says what the errnos that any command can give mean here.
var errnoWords = map[syscall.Errno]string{
	syscall.ENOMEM:       "the kernel lacks memory for the connection manager",
	syscall.EINVAL:       "the connection manager refuses this step in the connection's state",
	syscall.EAFNOSUPPORT: "the connection manager does not serve this version of IP",
	syscall.ENODEV:       "the network interface of the route has gone",
	syscall.ENETDOWN:     "the network interface of the route is down",
	syscall.ENETUNREACH:  "the routing table has no route to the peer",
	syscall.EOPNOTSUPP:   "the device's connection manager cannot do this",
}

// explain gives words and a kind to an error that comes straight from the connection manager.
func explain(cause error) error {
	errno, bare := cause.(syscall.Errno) //nolint:errorlint // One that is wrapped has its words.
	switch {
	case errors.Is(cause, driver.ErrDeviceRemoved):
		return errRemoved
	case cause == errors.ErrUnsupported: //nolint:errorlint // the bare value means the platform
		return fmt.Errorf("%w: this platform has %w", uverbs.ErrNotSupported, uverbs.ErrNoDevice)
	case bare:
		return fmt.Errorf("%s (%w)", cmp.Or(errnoWords[errno], "the connection manager refused"), errno)
	case errors.Is(cause, fs.ErrNotExist) && !errors.Is(cause, uverbs.ErrNoDevice):
		return fmt.Errorf("%w can be reached: %w", uverbs.ErrNoDevice, cause)
	}
	return cause
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", uverbs.ErrInvalid, fmt.Sprintf(format, args...))
}

// failure puts the operation and the addresses before a cause. It returns nil
// for a nil cause.
func failure(op string, local, remote netip.AddrPort, cause error) error {
	if cause == nil {
		return nil
	}
	if !remote.IsValid() {
		local, remote = remote, local
	}
	return &net.OpError{Op: op, Net: "rdma", Source: netAddr(local), Addr: netAddr(remote), Err: explain(cause)}
}

func netAddr(addr netip.AddrPort) net.Addr {
	if !addr.IsValid() {
		return nil
	}
	return net.TCPAddrFromAddrPort(addr)
}
