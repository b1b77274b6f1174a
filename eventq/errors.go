package eventq

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/goverbs/goverbs/internal/closederr"
)

var (
	// ErrEmpty means that there is nothing to take at the moment.
	ErrEmpty = errors.New("eventq: nothing to read")
	// ErrErrorPending means that the next entry is an error entry.
	ErrErrorPending = errors.New("eventq: an error entry is pending; take it with ReadError")
	// ErrFull means that a write was refused because the queue is at capacity.
	ErrFull = errors.New("eventq: queue is full; read it sooner or give it more capacity")
	// ErrOverflow matches every [*OverflowError].
	ErrOverflow = errors.New("eventq: overflow")
	// ErrBusy means that Close was refused because a source is still bound.
	ErrBusy = errors.New("eventq: queue is in use")
	// ErrClosed means that the queue or source is closed. It matches [net.ErrClosed],
	// [os.ErrClosed] and the ErrClosed of the other packages.
	ErrClosed error = closederr.Error("eventq: closed")

	errNilCause = errors.New("eventq: an error entry needs a non-nil error")
)

// ErrorEntry is an event that was written together with an error.
type ErrorEntry[T any] struct {
	Event  T
	Err    error
	Source string // empty if the program wrote it to the queue itself
}

// maxOverflowSources keeps the record of a gap bounded, like the queue.
const maxOverflowSources = 8

// OverflowError stands in the queue where entries were dropped.
type OverflowError struct {
	Lost    uint64   // how many entries
	Sources []string // whose; the first eight distinct names
}

func (e *OverflowError) Error() string {
	return fmt.Sprintf("eventq: overflow: lost %d from %s; read the queue sooner or give it more capacity",
		e.Lost, strings.Join(e.Sources, ", "))
}

// Unwrap returns [ErrOverflow].
func (e *OverflowError) Unwrap() error { return ErrOverflow }

func (e *OverflowError) add(source string) {
	e.Lost++
	if len(e.Sources) < maxOverflowSources && !slices.Contains(e.Sources, source) {
		e.Sources = append(e.Sources, source)
	}
}
