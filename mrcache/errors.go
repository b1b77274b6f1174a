package mrcache

import (
	"errors"
	"fmt"

	"github.com/goverbs/goverbs/internal/closederr"
	"github.com/goverbs/goverbs/uverbs"
)

var (
	// ErrClosed means that the cache or notifier is closed. It matches [net.ErrClosed],
	// [os.ErrClosed] and the ErrClosed of the other packages.
	ErrClosed error = closederr.Error("already closed")
	// ErrBusy means that a cache cannot close because regions are still acquired.
	ErrBusy = errors.New("regions are still acquired")
	// ErrGoMemory means that a notifier was asked to watch memory of the Go runtime's.
	ErrGoMemory = errors.New("watching Go's own memory could deadlock the runtime; it stays mapped while it is " +
		"referenced")
	// ErrUnknownCookie means that a notifier has no watch or unread event under a cookie.
	ErrUnknownCookie = errors.New("unknown cookie")

	errEmpty = fmt.Errorf("%w: the buffer is empty", uverbs.ErrInvalid)

	errUnknownOrigin = fmt.Errorf("%w: this Go runtime does not tell its own memory from mappings; invalidate by hand",
		uverbs.ErrNotSupported)
)
