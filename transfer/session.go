package transfer

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"time"

	"github.com/goverbs/goverbs/transfer/internal/wire"
)

// A session is one connection to a peer.
type session struct {
	peer        *Peer
	conn        net.Conn
	id          wire.ID
	hello       wire.Hello  // the peer's
	rails       []wire.Rail // likewise
	railChanges int
	inlet       *inlet
	err         error // why it has ended

	out     []byte // frames that wait for the writer
	writing bool
	replies int // in out
	owed    int // requests of the peer whose replies the writer has not taken
	lanes   map[*inlet]struct{}

	calls    map[uint32]*call // that were sent
	waiting  []*call          // for room among those
	lastCall uint32

	watchdog *time.Timer
	watching bool
	silence  int // how often the watchdog has fired since the last frame

	mail mailbox
}

// A call is a request that waits for its reply.
type call struct {
	request wire.Frame
	op      *Op  // that it is part of, if any
	mutates bool // It changes the peer's memory.

	// answered gets the reply, or the reason why none will come. An error of its own is the peer's violation.
	answered func(reply wire.Frame, lost error) error
}

// greet exchanges the first frames. It closes the connection if that fails.
func (p *Peer) greet(ctx context.Context, conn net.Conn) (*session, error) {
	e := p.engine
	ctx, cancel := context.WithTimeout(ctx, e.config.PeerTimeout)
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()
	interrupted := context.AfterFunc(ctx, func() { _ = conn.Close() })

	s := &session{peer: p, conn: conn, id: wire.NewID(), calls: map[uint32]*call{}, lanes: map[*inlet]struct{}{}}
	e.mu.Lock()
	hello := wire.Pack(wire.Hello{Engine: e.id, Connection: s.id, MaxMessage: uint64(e.config.MaxMessage)},
		wire.Pack(e.railList(), nil))
	e.mu.Unlock()
	written := make(chan error, 1)
	go func() { // A connection need not buffer.
		_, err := conn.Write(wire.Frame{Kind: wire.KindHello, Payload: hello}.Append(wire.Preamble()))
		written <- err
	}()
	err := s.readHello()
	if err != nil {
		_ = conn.Close()
	}
	if err = cmp.Or(err, <-written); !interrupted() {
		err = cmp.Or(e.closedErr(), fmt.Errorf("the peer has not answered the greeting: %w", context.Cause(ctx)))
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return s, nil
}

func (s *session) readHello() error {
	if err := wire.ReadPreamble(s.conn); err != nil {
		return err
	}
	f, err := wire.ReadFrame(s.conn)
	if err != nil {
		return err
	} else if f.Kind != wire.KindHello {
		return wire.Violation("the first frame is of kind %d", f.Kind)
	}
	var rails []byte
	if s.hello, rails, err = wire.Unpack[wire.Hello](f.Payload); err == nil {
		s.rails, err = wire.UnpackList[wire.Rail](rails)
	}
	return err
}

// read takes frames until the session ends, and then closes all that the peer could reach through it.
func (s *session) read() {
	e := s.peer.engine
	r := bufio.NewReaderSize(s.conn, 512)
	for ended := false; !ended; {
		f, err := wire.ReadFrame(r)
		e.mu.Lock()
		if err == nil && s.err == nil {
			s.silence = 0
			err = s.handle(f)
		}
		if err != nil {
			s.drop(err)
		}
		ended = s.err != nil
		e.mu.Unlock()
	}
}

func (s *session) handle(f wire.Frame) (err error) {
	switch f.Kind {
	case wire.KindRails:
		if s.rails, err = wire.UnpackList[wire.Rail](f.Payload); err == nil {
			s.railChanges++
			s.peer.arrange()
		}
	case wire.KindConsumed:
		err = s.consumed(f.Payload)
	case wire.KindReply:
		err = s.takeReply(f)
	default:
		if s.owed++; s.owed > wire.MaxCalls {
			return wire.Violation("more than %d requests wait for their replies", wire.MaxCalls)
		}
		return s.serve(f)
	}
	s.peer.schedule()
	return err
}

// send queues a frame. The writer's goroutine lives only while there are some.
func (s *session) send(f wire.Frame) {
	if s.err != nil {
		return
	}
	if s.out = f.Append(s.out); f.Kind == wire.KindReply {
		s.replies++
	}
	if !s.writing {
		s.writing = true
		s.peer.engine.work.Go(s.write)
	}
}

func (s *session) write() {
	e := s.peer.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	var frames []byte
	for len(s.out) > 0 && s.err == nil {
		frames, s.out = s.out, frames[:0]
		s.owed, s.replies = s.owed-s.replies, 0
		e.mu.Unlock()
		_, err := s.conn.Write(frames)
		e.mu.Lock()
		if err != nil {
			s.drop(err)
		}
	}
	s.out, s.writing = nil, false
}

// call sends a request as soon as there is room for it.
func (s *session) call(c *call) {
	switch {
	case s.err != nil:
		_ = c.answered(wire.Frame{}, s.err) // Without a reply there is no violation.
		return
	case len(s.calls) == wire.MaxCalls:
		s.waiting = append(s.waiting, c)
		return
	}
	for s.lastCall++; s.calls[s.lastCall] != nil; {
		s.lastCall++
	}
	c.request.Call, s.calls[s.lastCall] = s.lastCall, c
	s.send(c.request)
	c.request.Payload = nil
	if !s.watching {
		s.watching, s.silence = true, 0
		s.watchdog = time.AfterFunc(s.peer.engine.config.PeerTimeout/patience, s.watch)
	}
}

// ask is call for a goroutine that holds no lock. It returns the payload of a reply that says OK.
func (s *session) ask(kind wire.Kind, payload []byte) ([]byte, error) {
	answer := make(chan error, 1)
	e := s.peer.engine
	e.mu.Lock()
	s.call(&call{request: wire.Frame{Kind: kind, Payload: payload}, answered: func(reply wire.Frame, lost error) error {
		payload = reply.Payload
		answer <- cmp.Or(lost, refusal(reply))
		return nil
	}})
	e.mu.Unlock()
	err := <-answer
	return payload, err
}

func (s *session) takeReply(f wire.Frame) error {
	c := s.calls[f.Call]
	if c == nil {
		return wire.Violation("a reply answers no request")
	}
	delete(s.calls, f.Call)
	if len(s.waiting) > 0 {
		next := s.waiting[0]
		s.waiting = s.waiting[1:]
		s.call(next)
	}
	return c.answered(f, nil)
}

// patience is how often the watchdog fires within PeerTimeout.
const patience = 4

// watch runs only while requests wait. Any frame shows that the peer lives, so it asks for one.
func (s *session) watch() {
	e := s.peer.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if s.watching = s.err == nil && len(s.calls) > 0; !s.watching {
		return
	}
	if s.silence++; s.silence > patience {
		s.drop(fmt.Errorf("no answer for %v: %w", e.config.PeerTimeout, os.ErrDeadlineExceeded))
		return
	}
	if s.silence == 2 {
		s.call(&call{request: wire.Frame{Kind: wire.KindPing}, answered: func(wire.Frame, error) error { return nil }})
	}
	s.watchdog.Reset(e.config.PeerTimeout / patience)
}

// drop ends the session. From here on, nothing that it carries has any effect on this side.
func (s *session) drop(cause error) {
	if s.err != nil {
		return
	}
	p, e := s.peer, s.peer.engine
	if s.err = cause; p.err == nil {
		s.err = fmt.Errorf("%w: %w", ErrDisconnected, cause)
	}
	e.work.Go(func() { _ = s.conn.Close() }) // With TLS that can block.
	if s.watching {
		s.watchdog.Stop()
	}
	s.inlet.closed()
	for lane := range s.lanes {
		lane.close(nil)
	}
	p.session = nil
	calls := slices.AppendSeq(s.waiting, maps.Values(s.calls))
	if slices.ContainsFunc(calls, func(c *call) bool { return c.mutates }) {
		p.target.fence(s.hello.Connection, true)
	}
	s.calls, s.waiting, s.out, s.mail.partial = nil, nil, nil, nil
	for _, c := range calls {
		_ = c.answered(wire.Frame{}, s.err) // Without a reply there is no violation.
	}
	p.lose(s.err)
}
