package rsocket

import (
	"cmp"
	"context"
	"encoding/binary"
	"sync"
	"time"
)

// Options are a stream's limits.
type Options struct {
	// KeepAlive is the time between probes of the peer while a call is
	// blocked. Zero means no probes.
	KeepAlive time.Duration
	// Linger bounds the wait in Close.
	Linger time.Duration
	// MaxMessage is the most bytes that the link carries in one write. Zero means no limit.
	MaxMessage int
	// IWARP says that the link carries each message in a send of its own.
	IWARP bool
}

// Stream is a byte stream with the semantics of a TCP connection. It is safe
// for concurrent use.
//
// It has no goroutine: callers make all progress. Of those that block, one
// waits on the link and handles completions for all, and the rest wait for it.
type Stream struct {
	link Link
	mem  Memory
	peer Hello
	opts Options

	mu      sync.Mutex
	changed sync.Cond

	in      inbound
	out     outbound
	backlog backlog
	spent   int    // receives that are not yet posted again
	entry   uint32 // of the peer's table, for the next offer
	scratch [bufferSize]byte

	reader, writer side
	writerWaits    bool
	lastData       uint64 // ID of the latest data write

	peerShut, peerClosed bool // it sends no more; it reads no more either
	shut, closed         bool
	discarding           bool // CloseRead was called
	failure              error
	violated             bool // nothing more from the peer is believed

	polling     bool // a caller is in Link.Wait, and owns completions
	completions [PollBatch]Completion
	waitCtx     context.Context // replaced once cancelled, so only an interruption allocates
	cancelWait  context.CancelFunc

	prober          *time.Timer
	probing, waited bool

	sentBytes, sentMessages, receivedMessages, writeWaits uint64
}

// New starts a stream on a link whose handshake is done. The stream owns the
// link. A link that has already failed shows in the first call.
func New(link Link, mem Memory, peer Hello, opts Options) *Stream {
	s := &Stream{link: link, mem: mem, peer: peer, opts: opts, entry: 1}
	s.changed.L = &s.mu
	s.in = inbound{ring: mem.ring(), limit: credits}
	s.in.offered = s.in.segment()
	s.out = outbound{offers: [segments]Buffer{peer.First}, next: 1, limit: peer.Credits, maxCredits: peer.Credits}
	s.out.maxMessage = uint32(min(cmp.Or(opts.MaxMessage, MaxRing), MaxRing/segments))
	if opts.IWARP && !peer.Extended {
		s.out.reserve = min(controlReserve, peer.Credits/4)
	}
	s.backlog.ring = mem.Send
	s.waitCtx, s.cancelWait = context.WithCancel(context.Background())
	s.grant()
	return s
}

// fail records the first failure.
func (s *Stream) fail(err error) {
	if err != nil && s.failure == nil {
		s.failure = err
		s.interrupt()
	}
}

// interrupt makes every blocked caller look at the state again.
func (s *Stream) interrupt() {
	s.changed.Broadcast()
	if s.polling {
		s.cancelWait()
	}
}

func (s *Stream) post(w Work) {
	s.backlog.add(&w)
	s.fail(s.link.Post(w))
}

// poll handles the completions at hand, unless a waiter is there to do so.
// It takes no more than the queue holds, or a peer that never pauses could keep
// the lock from Close and the deadlines.
func (s *Stream) poll() {
	for taken := 0; !s.polling && taken < SendDepth+RecvDepth; taken += PollBatch {
		n, err := s.link.Poll(s.completions[:])
		s.handle(s.completions[:n], err)
		if n < len(s.completions) {
			return
		}
	}
}

// wait blocks, without the lock, until the state may have changed.
func (s *Stream) wait() {
	if s.polling {
		s.changed.Wait()
		return
	}
	s.startProbing()
	if s.waitCtx.Err() != nil {
		s.waitCtx, s.cancelWait = context.WithCancel(context.Background())
	}
	ctx := s.waitCtx
	s.polling = true
	s.mu.Unlock()
	n, err := s.link.Wait(ctx, s.completions[:])
	s.mu.Lock()
	s.polling = false
	if ctx.Err() != nil {
		err = nil // a lasting error comes again from the next call
	}
	s.handle(s.completions[:n], err)
	s.changed.Broadcast()
}

func (s *Stream) handle(cs []Completion, linkErr error) {
	for i := range cs {
		switch c := &cs[i]; {
		case c.Err != nil:
			s.fail(c.Err)
		case !c.Arrival:
			s.backlog.complete(c.ID)
		case !s.violated:
			s.spent++
			if err := s.receive(c.Message, c.Length); err != nil {
				s.violated = true
				s.fail(err)
			}
		}
	}
	s.fail(linkErr)
	if len(cs) == 0 {
		return
	}
	if s.spent >= replenishBatch && s.failure == nil {
		s.fail(s.link.Replenish(s.spent))
		s.spent = 0
	}
	s.discard()
	s.grant()
	s.changed.Broadcast()
}

// receive checks and applies a message from the peer that wrote length bytes.
func (s *Stream) receive(m Message, length uint32) error {
	if s.opts.IWARP {
		length = s.impliedLength(m)
	}
	switch m.kind() {
	case kindData:
		if s.peerShut {
			return violation("data after the end of the stream")
		}
		s.receivedMessages++
		return s.in.arrive(m.value(), length)
	case kindGrant:
		return s.receiveGrant(uint16(m.value()), length)
	case kindControl:
		return s.receiveControl(m.value())
	}
	return violation("message %#08x is of no known kind", uint32(m))
}

// receiveGrant reads the table only here, once a completion has announced the
// entry. Watching the table itself would race with the device's write.
func (s *Stream) receiveGrant(limit uint16, length uint32) error {
	switch length {
	case 0:
	case bufferSize:
		entry := s.tableEntry()
		if err := s.out.offer(parseBuffer(entry, binary.LittleEndian)); err != nil {
			return err
		}
		if s.opts.IWARP {
			clear(entry)
		}
	default:
		return violation("grant carries %d bytes, want 0 or %d", length, bufferSize)
	}
	return s.out.grant(limit)
}

// tableEntry returns where the peer's next offer comes.
func (s *Stream) tableEntry() []byte { return s.mem.table()[s.out.next*bufferSize:][:bufferSize] }

func (s *Stream) receiveControl(value uint32) error {
	switch value {
	case controlDisconnect:
		s.peerShut, s.peerClosed = true, true
	case controlShutdown:
		s.peerShut = true
	case controlKeepAlive:
	default:
		return violation("control message %d is unknown", value)
	}
	return nil
}

// grant sends the peer the buffers and credits that are due.
func (s *Stream) grant() {
	for (s.in.canOffer() || s.in.lowOnCredits()) && !s.peerShut && s.canControl() {
		s.in.limit = s.in.seq + credits
		w := Work{Message: message(kindGrant, uint32(s.in.limit))}
		if s.in.canOffer() {
			w.Inline, w.To = s.nextOffer()
			w.Offset = NotInRing
		}
		s.post(w)
	}
}

func (s *Stream) canControl() bool {
	return s.failure == nil && !s.closed && s.backlog.slots() > spareAfterControl
}

// nextOffer returns a table entry for the next segment, and its place.
func (s *Stream) nextOffer() ([]byte, Buffer) {
	offer := Buffer{
		Addr:   s.mem.Addr + s.in.offered%uint64(len(s.in.ring)),
		Key:    s.mem.Key,
		Length: uint32(s.in.segment()),
	}
	offer.put(s.scratch[:], s.peer.order())
	s.in.offered += s.in.segment()

	table := s.peer.Table
	to := Buffer{Addr: table.Addr + uint64(s.entry)*bufferSize, Key: table.Key, Length: bufferSize}
	s.entry = (s.entry + 1) % table.Length
	return s.scratch[:], to
}

// startProbing notes that a caller blocks. A peer that has vanished sends
// nothing, so only a write that goes unacknowledged can tell the caller.
func (s *Stream) startProbing() {
	s.waited = true
	if s.probing || s.opts.KeepAlive <= 0 {
		return
	}
	s.probing = true
	if s.prober == nil {
		s.prober = time.AfterFunc(s.opts.KeepAlive, s.probe)
	} else {
		s.prober.Reset(s.opts.KeepAlive)
	}
}

// probe sends an empty write, which the peer's device answers by itself.
func (s *Stream) probe() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.probing = (s.waited || s.polling) && s.failure == nil && !s.closed
	s.waited = false
	if !s.probing {
		return
	}
	// One write in flight is enough, and on rxe each further one would restart
	// the timer that finds the peer dead.
	if s.backlog.done == s.backlog.signalled && s.canControl() {
		s.post(Work{Silent: true, Signal: true})
	}
	s.prober.Reset(s.opts.KeepAlive)
}
