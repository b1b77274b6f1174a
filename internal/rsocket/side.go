package rsocket

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

// Errors for misuse of the borrowing calls.
var (
	errBorrowed    = errors.New("a buffer is still borrowed: return it first")
	errNotBorrowed = errors.New("no buffer is borrowed")
)

// side is the reading or the writing half, which serves one call at a time.
type side struct {
	busy bool
	lent int // bytes that a borrower holds; the side stays busy meanwhile

	timer    *time.Timer
	deadline time.Time // on the monotonic clock; zero unless the timer runs
	expired  bool
}

// stopped returns what ends a call on d whatever the peer does.
func (s *Stream) stopped(d *side) error {
	switch {
	case s.closed:
		return net.ErrClosed
	case d.expired:
		return os.ErrDeadlineExceeded
	}
	return nil
}

// enter waits for the caller's turn on d. It is not a mutex, because deadlines
// and Close must reach the callers in line.
func (s *Stream) enter(d *side) error {
	for {
		switch err := s.stopped(d); {
		case err != nil:
			return err
		case d.lent > 0:
			return errBorrowed
		case !d.busy:
			d.busy = true
			return nil
		}
		s.changed.Wait()
	}
}

func (s *Stream) leave(d *side) {
	d.busy = false
	if s.discarding {
		s.discard()
		s.grant()
	}
	s.changed.Broadcast()
}

// lend turns the caller's turn into a loan of b, or ends it if err is set.
func (s *Stream) lend(d *side, b []byte, err error) ([]byte, error) {
	d.lent, d.busy = len(b), err == nil
	s.changed.Broadcast()
	return b, err
}

// reclaim ends a loan, of which n bytes were used. The caller has the turn.
func (s *Stream) reclaim(d *side, n int) error {
	switch {
	case s.closed:
		return net.ErrClosed
	case d.lent == 0:
		return errNotBorrowed
	case n < 0 || n > d.lent:
		return fmt.Errorf("%d bytes returned of %d borrowed", n, d.lent)
	}
	d.lent = 0
	return nil
}

// unlocked runs f without the lock.
func (s *Stream) unlocked(f func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	f()
}

// SetReadDeadline is that of [net.Conn].
func (s *Stream) SetReadDeadline(t time.Time) error { return s.setDeadline(&s.reader, t) }

// SetWriteDeadline is that of [net.Conn].
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.setDeadline(&s.writer, t) }

func (s *Stream) setDeadline(d *side, t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	s.schedule(d, t)
	return nil
}

func (s *Stream) schedule(d *side, t time.Time) {
	d.deadline, d.expired = time.Time{}, false
	if d.timer != nil {
		d.timer.Stop()
	}
	if t.IsZero() {
		return
	}
	now := time.Now()
	left := t.Sub(now)
	if left <= 0 {
		s.expire(d)
		return
	}
	d.deadline = now.Add(left)
	if d.timer == nil {
		d.timer = time.AfterFunc(left, func() { s.onTimer(d) })
	} else {
		d.timer.Reset(left)
	}
}

// onTimer may run late, for a deadline that has since been moved.
func (s *Stream) onTimer(d *side) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !d.deadline.IsZero() && time.Until(d.deadline) <= 0 {
		s.expire(d)
	}
}

func (s *Stream) expire(d *side) {
	d.expired = true
	if d.busy {
		s.interrupt()
	}
}
