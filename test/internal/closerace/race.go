// Package closerace races Close against every method of every type that can be closed.
//
// In one round, two goroutines call one method again and again while a third closes the object, or its device.
// Every call must give its normal result or an error that matches [net.ErrClosed], waiters must wake, and a call
// that follows Close must say that it is closed. A ring that is used after it was unmapped ends the process.
//
// [Run] does that for uverbs, mrcache and eventq, on any device. [Race] does it for one more [Subject].
package closerace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/mrcache"
	"github.com/goverbs/goverbs/uverbs"
)

const (
	callers       = 2
	callsPerYield = 8 // The callers yield, so that a round ends on a single processor too.
	closeAttempts = 8
	patience      = 2 * time.Minute
)

// ErrNone is what a [Call] returns when its method has no error to give, not even after Close.
var ErrNone = errors.New("no error to give")

var errWorksAfterClose = errors.New("the call works after Close")

// Tolerate turns the errors that are normal for one call into [ErrNone].
func Tolerate(err error, normal ...error) error {
	if isAny(err, normal...) {
		return ErrNone
	}
	return err
}

func isAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

func isBusy(err error) bool { return isAny(err, uverbs.ErrBusy, mrcache.ErrBusy, eventq.ErrBusy) }

// A round is one race.
type round struct {
	call   func() error
	closer io.Closer
	number int

	// unsupported says that the device refuses the call even when nothing is closed.
	unsupported bool
}

// probe makes the call with nothing closed, which must work, and reports whether the device lacks it.
func probe(t *testing.T, call func() error) (unsupported bool) {
	t.Helper()
	err := call()
	if err != nil && !isAny(err, ErrNone, context.Canceled, uverbs.ErrNotSupported) {
		t.Fatalf("with nothing closed: %v", err)
	}
	return errors.Is(err, uverbs.ErrNotSupported)
}

func (r round) run() error {
	var started atomic.Int32
	var stop atomic.Bool
	var wg sync.WaitGroup
	var errs [callers]error
	for i := range errs {
		wg.Go(func() {
			started.Add(1)
			errs[i] = r.repeat(&stop)
		})
	}
	for started.Load() < callers {
		runtime.Gosched()
	}
	r.dawdle(&started)
	err := r.closer.Close()
	for attempt := 1; isBusy(err) && attempt < closeAttempts; attempt++ {
		err = r.closer.Close() // A caller has made a dependant, and is about to close it.
	}
	stop.Store(true)
	if err != nil && !isBusy(err) {
		return fmt.Errorf("close: %w", err)
	}
	watchdog := time.AfterFunc(patience, func() { panic("closerace: a call has outlived Close") })
	defer watchdog.Stop()
	wg.Wait()
	return errors.Join(errors.Join(errs[:]...), r.checkClosed())
}

// dawdle varies the moment of Close from round to round, by up to a few microseconds.
func (r round) dawdle(anything *atomic.Int32) {
	for range 1 << (r.number % 12) {
		anything.Load()
	}
}

// repeat makes the call until it is stopped or the object is closed.
func (r round) repeat(stop *atomic.Bool) error {
	for n := 0; !stop.Load(); n++ {
		err := r.call()
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err != nil && !r.isNormal(err) && !errors.Is(err, uverbs.ErrQueueFull) {
			return fmt.Errorf("during Close: %w", err)
		}
		if n%callsPerYield == 0 {
			runtime.Gosched()
		}
	}
	return nil
}

func (r round) isNormal(err error) bool {
	return errors.Is(err, ErrNone) || r.unsupported && errors.Is(err, uverbs.ErrNotSupported)
}

func (r round) checkClosed() error {
	if err := r.closer.Close(); err != nil {
		return fmt.Errorf("close with no call in flight: %w", err)
	}
	switch err := r.call(); {
	case err == nil:
		return errWorksAfterClose
	case errors.Is(err, net.ErrClosed) || r.isNormal(err):
		return nil
	default:
		return fmt.Errorf("after Close: %w", err)
	}
}
