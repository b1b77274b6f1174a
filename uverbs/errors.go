package uverbs

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/goverbs/goverbs/internal/closederr"
	"github.com/goverbs/goverbs/internal/driver"
)

// The kinds of error, for [errors.Is].
var (
	// ErrNoDevice means that no device has the name, or that none is usable.
	ErrNoDevice = errors.New("no RDMA device")
	// ErrNotSupported means that the device, the kernel or the platform
	// cannot do it. It matches [errors.ErrUnsupported].
	ErrNotSupported error = &aliasError{"not supported", errors.ErrUnsupported}
	// ErrClosed means that an object was closed. It matches [net.ErrClosed],
	// [os.ErrClosed] and the ErrClosed of the other packages.
	ErrClosed error = closederr.Error("closed")
	// ErrBusy means that other objects depend on the one to be closed.
	ErrBusy = errors.New("in use")
	// ErrInvalid means that an argument is wrong or beyond a limit.
	ErrInvalid = errors.New("invalid argument")
	// ErrOutOfRange means that a section lies outside its memory. It matches
	// [ErrInvalid].
	ErrOutOfRange error = &aliasError{"out of range", ErrInvalid}
	// ErrState means that a QP or a batch is not in a state for the call.
	ErrState = errors.New("wrong state")
	// ErrQueueFull means that a queue has no free slot. Polling its CQ frees
	// the slots of the requests that have ended.
	ErrQueueFull = errors.New("queue full")
	// ErrMemlock means that registering would exceed RLIMIT_MEMLOCK.
	ErrMemlock = errors.New("locked memory limit")
	// ErrExhausted means that the device, the kernel or a control group has no
	// room for one more object.
	ErrExhausted = errors.New("out of resources")
	// ErrUnreachable means that there is no path to a peer.
	ErrUnreachable = errors.New("peer unreachable")
	// ErrOverrun means that a CQ was full and completions were lost.
	ErrOverrun = errors.New("completion queue overrun")
	// ErrQPFailed means that the device moved a QP to the error state.
	ErrQPFailed = errors.New("queue pair failed")
	// ErrFlushed is the error of a request whose QP entered the error state
	// before the request had completed. The cause, if any, is in an earlier
	// completion. The outcome is unknown: the peer may have carried out all,
	// part or none of it, and may yet do so while its own QP works.
	ErrFlushed = errors.New("request flushed")
	// ErrDeviceLost means that the device failed or was removed.
	ErrDeviceLost = errors.New("device lost")
)

// An aliasError is a kind of error that also matches a more general one.
type aliasError struct {
	text    string
	general error
}

func (e *aliasError) Error() string { return e.text }
func (e *aliasError) Unwrap() error { return e.general }

// A fault is a cause in words, with the errors that it matches.
type fault struct {
	text    string
	matches []error
}

func (f *fault) Error() string   { return f.text }
func (f *fault) Unwrap() []error { return f.matches }

func faultf(kind error, format string, args ...any) error {
	return &fault{fmt.Sprintf(format, args...), []error{kind}}
}

// explainf is faultf for a cause that the kernel reported as errno.
func explainf(kind, errno error, format string, args ...any) error {
	return &fault{fmt.Sprintf(format, args...) + " (" + errno.Error() + ")", []error{kind, errno}}
}

// failure puts the operation and its object before a cause. It returns nil for
// a nil cause.
func failure(op string, subject fmt.Stringer, cause error) error {
	if cause == nil {
		return nil
	}
	if qp, ok := subject.(*QP); ok && qp.object.dev != nil {
		return qp.newError(op, classify(cause))
	}
	return fmt.Errorf("uverbs: %s: %s: %w", subject, op, classify(cause))
}

// classify gives a kind to an error from the kernel or a provider.
func classify(err error) error {
	var known *fault
	switch {
	case errors.As(err, &known):
		return err
	case errors.Is(err, syscall.EIO):
		return explainf(ErrDeviceLost, err, "the device has failed or was removed")
	case errors.Is(err, syscall.EOPNOTSUPP), errors.Is(err, syscall.EPROTONOSUPPORT), errors.Is(err, syscall.ENOSYS):
		return explainf(ErrNotSupported, err, "the kernel's driver cannot do this")
	case errors.Is(err, errors.ErrUnsupported):
		return &fault{err.Error(), []error{ErrNotSupported, err}}
	case errors.Is(err, driver.ErrInvalid):
		return &fault{err.Error(), []error{ErrInvalid, err}}
	case errors.Is(err, syscall.EINVAL):
		return explainf(ErrInvalid, err, "the kernel's driver refused the arguments")
	case isShortage(err):
		return &fault{wordErrno(err), []error{ErrExhausted, err}}
	case isBare(err):
		return &fault{wordErrno(err), []error{err}}
	}
	return err
}

// inRange checks a field against the device's limit.
func inRange(field string, value, least, most int) error {
	switch {
	case value < least:
		return faultf(ErrInvalid, "%s is %d, and must be at least %d", field, value, least)
	case value > most:
		return faultf(ErrInvalid, "%s is %d, and the limit is %d", field, value, most)
	}
	return nil
}

// sized fills in a size that was left zero, and checks it.
func sized(field string, value *int, standard, most int) error {
	if *value == 0 {
		*value = min(standard, most)
		return nil
	}
	return inRange(field, *value, 1, most)
}

// nameIn returns the name of a value of an enumeration.
func nameIn[T ~uint8](names []string, value T, kind string) string {
	if int(value) < len(names) && names[value] != "" {
		return names[value]
	}
	return fmt.Sprintf("%s %d", kind, uint8(value))
}
