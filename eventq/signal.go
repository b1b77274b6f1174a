package eventq

import "fmt"

// signal shows one level, "a read has something to say", as a channel and as a
// descriptor. Neither exists until asked for. The queue's lock guards it.
type signal struct {
	high bool
	ch   chan struct{} // closed exactly when high
	fd   *pollFD
}

func (s *signal) set(high bool) {
	if high == s.high {
		return
	}
	s.high = high
	if !high {
		s.ch = nil
	} else if s.ch != nil {
		close(s.ch)
	}
	if s.fd != nil {
		s.fd.set(high)
	}
}

func (s *signal) channel() <-chan struct{} {
	if s.ch == nil {
		s.ch = make(chan struct{})
		if s.high {
			close(s.ch)
		}
	}
	return s.ch
}

func (s *signal) descriptor() (int, error) {
	if s.fd == nil {
		fd, err := newPollFD()
		if err != nil {
			return -1, fmt.Errorf("eventq: make pollable descriptor: %w", err)
		}
		s.fd = fd
		if s.high {
			fd.set(true)
		}
	}
	return int(*s.fd), nil
}

// close leaves the level high for good.
func (s *signal) close() error {
	s.set(true)
	fd := s.fd
	if fd == nil {
		return nil
	}
	s.fd = nil
	if err := fd.close(); err != nil {
		return fmt.Errorf("eventq: close pollable descriptor: %w", err)
	}
	return nil
}
