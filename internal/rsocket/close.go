package rsocket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

// CloseWrite tells the peer that the stream ends after what has been written.
func (s *Stream) CloseWrite() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	s.poll()
	if s.shut || s.peerClosed {
		return nil
	}
	if s.failure == nil {
		s.post(Work{Signal: true, Message: message(kindControl, controlShutdown)})
	}
	s.shut = true
	if s.writer.busy {
		s.interrupt()
	}
	return s.failure
}

// Close ends blocked calls, waits up to Options.Linger for the peer's device
// to acknowledge what was written, and closes the link. It fails if some of
// that may be lost, unless the peer has said that it wants no more.
func (s *Stream) Close() error {
	return s.close(func() error { return s.linger(context.Background()) })
}

// Abort is Close without the farewell, so that the peer sees a failure.
func (s *Stream) Abort() error { return s.close(func() error { return nil }) }

func (s *Stream) close(farewell func() error) error {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return net.ErrClosed
	}
	s.closed = true
	s.interrupt()
	for s.polling {
		s.changed.Wait()
	}
	err := farewell()
	s.schedule(&s.reader, time.Time{})
	s.schedule(&s.writer, time.Time{})
	if s.prober != nil {
		s.prober.Stop()
	}
	s.cancelWait()
	s.mu.Unlock()
	return errors.Join(err, s.link.Close())
}

// linger sees the end of ctx only if the caller has that interrupt the stream.
func (s *Stream) linger(ctx context.Context) error {
	s.poll()
	// This goes even to a peer that has closed: it may have missed an
	// acknowledgement, and would take silence for loss.
	if s.failure == nil {
		s.postFarewell()
	}
	var limit side
	limit.busy = true
	s.schedule(&limit, time.Now().Add(s.opts.Linger))
	defer s.schedule(&limit, time.Time{})
	for s.failure == nil && (s.backlog.done != s.backlog.posted || s.awaitsPeer()) && !limit.expired &&
		ctx.Err() == nil {
		s.wait()
	}
	s.poll()
	switch {
	case s.peerClosed || s.backlog.done >= s.lastData:
		return nil
	case s.failure != nil:
		return fmt.Errorf("written data may be lost: %w", s.failure)
	case !limit.expired:
		return fmt.Errorf("written data is not acknowledged: %w", ctx.Err())
	}
	return fmt.Errorf("written data not acknowledged within %v: %w", s.opts.Linger, os.ErrDeadlineExceeded)
}
