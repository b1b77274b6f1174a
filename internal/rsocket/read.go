package rsocket

import (
	"errors"
	"io"
	"net"
)

// awaitData returns the next unread bytes. What arrived before a failure is
// delivered first, and only the peer's own word counts as the end.
func (s *Stream) awaitData() ([]byte, error) {
	for {
		if err := s.stopped(&s.reader); err != nil {
			return nil, err
		}
		s.poll()
		switch {
		case s.discarding:
			s.consume(int(s.in.received - s.in.consumed))
			return nil, io.EOF
		case s.in.consumed != s.in.received:
			return s.in.unread(), nil
		case s.peerShut && !s.violated:
			return nil, io.EOF
		case s.failure != nil && !s.polling:
			return nil, s.failure
		}
		s.wait()
	}
}

func (s *Stream) consume(n int) {
	s.in.consumed += uint64(n)
	s.grant()
}

// CloseRead makes reads return [io.EOF], and drops what is unread or arrives from now on.
func (s *Stream) CloseRead() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	s.discarding = true
	if s.reader.busy {
		s.interrupt()
	}
	s.discard()
	s.grant()
	return nil
}

// discard does the work of CloseRead, unless a reader may still be using the ring.
func (s *Stream) discard() {
	if s.discarding && !s.reader.busy {
		s.in.consumed = s.in.received
	}
}

// Read is that of [net.Conn].
func (s *Stream) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.enter(&s.reader); err != nil {
		return 0, err
	}
	defer s.leave(&s.reader)
	if len(p) == 0 {
		return 0, nil
	}
	var err error
	b := s.in.unread()
	if len(b) < len(p) || s.discarding { // Otherwise a poll could add nothing.
		b, err = s.awaitData()
	}
	total := 0
	for len(b) > 0 && total < len(p) {
		n := s.copy(p[total:], b)
		total += n
		s.consume(n)
		b = s.in.unread()
	}
	return total, err
}

// lockedCopyMax is the longest copy that is cheaper than letting go of the lock.
const lockedCopyMax = 1 << 10

// copy moves bytes to or from a part of a ring that the caller's turn covers.
func (s *Stream) copy(dst, src []byte) int {
	n := min(len(dst), len(src))
	if n > lockedCopyMax {
		s.mu.Unlock()
		defer s.mu.Lock()
	}
	return copy(dst, src)
}

// BorrowRead waits for data and lends it where it lies, until ReturnRead.
func (s *Stream) BorrowRead() ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.enter(&s.reader); err != nil {
		return nil, err
	}
	b, err := s.awaitData()
	return s.lend(&s.reader, b, err)
}

// ReturnRead ends the loan and consumes its first n bytes.
func (s *Stream) ReturnRead(n int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.reclaim(&s.reader, n); err != nil {
		return err
	}
	s.consume(n)
	s.leave(&s.reader)
	return nil
}

var errBadCount = errors.New("the other end of the copy returned an impossible count")

// WriteTo hands w the receive ring, piece by piece, until the stream ends.
func (s *Stream) WriteTo(w io.Writer) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.enter(&s.reader); err != nil {
		return 0, err
	}
	defer s.leave(&s.reader)
	var total int64
	for {
		b, err := s.awaitData()
		if err != nil {
			return total, unlessEOF(err)
		}
		// Stop at the segment's end, so that the peer refills it while w
		// works on the other.
		b = b[:min(uint64(len(b)), s.in.segment()-s.in.consumed%s.in.segment())]
		var n int
		s.unlocked(func() { n, err = w.Write(b) })
		if n < 0 || n > len(b) {
			return total, errBadCount
		}
		total += int64(n)
		s.consume(n)
		if err == nil && n < len(b) {
			err = io.ErrShortWrite
		}
		if err != nil {
			return total, err
		}
	}
}

func unlessEOF(err error) error {
	if err == io.EOF { //nolint:errorlint // io.Reader promises the very value
		return nil
	}
	return err
}
