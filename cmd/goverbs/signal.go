package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// signalGrace is how long a command may take to clean up after a signal.
const signalGrace = 5 * time.Second

// signalError is the cause of a context that a signal ended.
type signalError struct{ signal syscall.Signal }

func (e signalError) Error() string { return e.signal.String() }
func (e signalError) status() int   { return exitSignalBase + int(e.signal) }

// untilSignal returns a context that SIGINT or SIGTERM ends. A second signal,
// or a command that is stuck, ends the process outright.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		number, _ := (<-signals).(syscall.Signal)
		cause := signalError{number}
		cancel(cause)
		select {
		case <-signals:
		case <-time.After(signalGrace):
		}
		os.Exit(cause.status())
	}()
	return ctx
}

func signalled(ctx context.Context) (signalError, bool) {
	return errors.AsType[signalError](context.Cause(ctx))
}
