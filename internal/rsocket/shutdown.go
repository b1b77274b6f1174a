package rsocket

import (
	"context"
	"fmt"
	"net"
)

// Shutdown is Close that first waits until the peer has closed too. It fails if
// the peer ends in any other way. A peer whose Hello is not Extended is not
// waited for, since its orderly close may look like a failure.
func (s *Stream) Shutdown(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.interrupt()
	})()
	if err := s.exchangeFarewells(ctx); err != nil {
		_ = s.Abort() // err says more
		return err
	}
	return s.close(func() error { return s.linger(ctx) })
}

func (s *Stream) exchangeFarewells(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || !s.peer.Extended {
		return nil
	}
	s.shut = true
	s.interrupt()
	s.poll()
	for said := false; !s.peerClosed; {
		// Ours does not wait for the peer's, because the peer may be waiting as well.
		if !said && s.canControl() {
			s.postFarewell()
			said = true
		}
		switch {
		case s.closed:
			return net.ErrClosed
		case s.failure != nil && !s.polling:
			return fmt.Errorf("the peer may not have dealt with what was written: %w", s.failure)
		case ctx.Err() != nil:
			return ctx.Err()
		}
		s.wait()
	}
	return nil
}
