package rsocket

import (
	"fmt"
	"io"
	"syscall"
)

var (
	errShut       = fmt.Errorf("closed for writing: %w", syscall.EPIPE)
	errPeerClosed = fmt.Errorf("the peer has closed the connection: %w", syscall.EPIPE)
)

// unwritable returns why nothing may be written, without asking the link.
func (s *Stream) unwritable() error {
	switch err := s.stopped(&s.writer); {
	case err != nil:
		return err
	case s.shut:
		return errShut
	case s.peerClosed:
		return errPeerClosed
	}
	return s.failure
}

// awaitWritable waits until ready holds and the stream takes writes.
func (s *Stream) awaitWritable(ready func() bool) error {
	for waited := false; ; waited = true {
		if !s.closed {
			s.poll()
		}
		if err := s.unwritable(); err != nil {
			if waited && !s.closed && s.writer.expired {
				return stallErrors[s.stall()]
			}
			return err
		}
		if ready() {
			return nil
		}
		if s.failure == nil {
			if !waited {
				s.writeWaits++
			}
			s.writerWaits = true
			s.wait()
			s.writerWaits = false
		}
	}
}

// reserve waits for least contiguous bytes at the head of the send ring, and
// returns as many as are free there, up to most.
func (s *Stream) reserve(least, most int) ([]byte, error) {
	b := &s.backlog
	err := s.awaitWritable(func() bool {
		if b.makeRoom(least) {
			return true
		}
		// Unsignalled writes hold the room, and no completion would free it.
		if b.done == b.signalled {
			s.post(Work{Silent: true, Signal: true})
		}
		return false
	})
	if err != nil {
		return nil, err
	}
	start, n := b.offset(), min(most, b.untilWrap(), b.free())
	return b.ring[start : start+n : start+n], nil
}

func (s *Stream) canSend() bool { return s.out.room() > 0 && s.backlog.slots() > spareAfterData }

// send writes the first n reserved bytes to the peer. It polls only if it must wait, since its caller just has.
func (s *Stream) send(n int) (int, error) {
	b := &s.backlog
	for sent := 0; sent < n; {
		if !s.canSend() || s.unwritable() != nil {
			if err := s.awaitWritable(s.canSend); err != nil {
				return sent, err
			}
		}
		size := min(n-sent, s.out.room())
		w := Work{Offset: b.offset(), To: s.out.take(size), Message: message(kindData, uint32(size))}
		if size <= InlineSize {
			w.Inline = b.ring[w.Offset : w.Offset+size]
		}
		b.head += uint64(size)
		s.post(w)
		if s.lastData = b.posted; s.confirms() {
			s.lastData = unconfirmed
		}
		if s.failure != nil {
			return sent, s.failure
		}
		sent += size
		s.sentBytes += uint64(size)
		s.sentMessages++
	}
	return n, nil
}

// piece returns how much to reserve for a long transfer: half the ring, so
// that one half fills while the other is on the wire.
func (s *Stream) piece() int { return len(s.backlog.ring) / 2 }

// Write is that of [net.Conn]. It returns once all of p is queued on the link.
func (s *Stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.enter(&s.writer); err != nil {
		return 0, err
	}
	defer s.leave(&s.writer)
	if len(p) == 0 {
		return 0, s.unwritable()
	}
	for total := 0; total < len(p); {
		// To insist on a whole piece would wait for the write in flight to end
		// whenever a few bytes before it are still held.
		most := min(len(p)-total, s.piece(), s.backlog.untilWrap())
		b, err := s.reserve(min(most, s.piece()/2), most)
		if err != nil {
			return total, err
		}
		n, err := s.send(s.copy(b, p[total:]))
		total += n
		if err != nil {
			return total, err
		}
	}
	return len(p), nil
}

// BorrowWrite lends n bytes of the send ring, until ReturnWrite.
func (s *Stream) BorrowWrite(n int) ([]byte, error) {
	if size := len(s.mem.Send); n < 1 || n > size {
		return nil, fmt.Errorf("cannot borrow %d bytes: want 1 to %d, the size of the write buffer", n, size)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.enter(&s.writer); err != nil {
		return nil, err
	}
	b, err := s.reserve(n, n)
	return s.lend(&s.writer, b, err)
}

// ReturnWrite ends the loan and writes its first n bytes.
func (s *Stream) ReturnWrite(n int) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.reclaim(&s.writer, n); err != nil {
		return 0, err
	}
	defer s.leave(&s.writer)
	s.poll()
	return s.send(n)
}

// leastRead is the buffer of io.Copy. A reader of records or datagrams may rely
// on it, so the end of the ring is passed over if it is shorter.
const leastRead = 32 << 10

// ReadFrom has r fill the send ring, piece by piece, until r ends.
func (s *Stream) ReadFrom(r io.Reader) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.enter(&s.writer); err != nil {
		return 0, err
	}
	defer s.leave(&s.writer)
	var total int64
	for {
		b, err := s.reserve(min(s.piece(), leastRead), s.piece())
		if err != nil {
			return total, err
		}
		var n int
		var readErr error
		s.unlocked(func() { n, readErr = r.Read(b) })
		if n < 0 || n > len(b) {
			return total, errBadCount
		}
		if !s.closed {
			s.poll()
		}
		n, err = s.send(n)
		total += int64(n)
		if err != nil {
			return total, err
		}
		if readErr != nil {
			return total, unlessEOF(readErr)
		}
	}
}
