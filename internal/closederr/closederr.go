// Package closederr makes the errors that say that something was closed, so that
// those of all packages match one another.
package closederr

import (
	"net"
	"os"
)

// An Error is such an error, given by its text. It matches every other Error,
// [net.ErrClosed] and [os.ErrClosed].
type Error string

// ErrNetwork is the Error that reads as [net.ErrClosed] does.
var ErrNetwork error = Error(net.ErrClosed.Error())

func (e Error) Error() string { return string(e) }
func (e Error) Unwrap() error { return net.ErrClosed }

func (e Error) Is(target error) bool {
	_, same := target.(Error)
	return same || target == os.ErrClosed
}
