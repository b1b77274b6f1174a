package rdmanet

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/goverbs/goverbs/internal/rsocket"
	"github.com/goverbs/goverbs/uverbs"
)

// messageSize is the length of a message as a send, which is in the host's byte order.
const messageSize = 4

// A mailbox carries the messages of a link on iWARP, which has no immediate data. Each is a send that follows its
// write, into a receive of four bytes.
type mailbox struct {
	mr       *uverbs.MR // a slot for each receive
	receives [rsocket.RecvDepth]uverbs.Recv
	next     int // of the receives

	// A completion says only that TCP has the data. The answer to a read of the peer's ring says that all before it
	// has arrived. A peer in C lets nothing be read.
	sink     *uverbs.MR
	readable uverbs.Remote
}

// requestsPerWork is the most that a work takes: a write, a send and a read.
const requestsPerWork = 3

func newMailbox(pd *uverbs.PD) (m *mailbox, err error) {
	m = new(mailbox)
	if m.mr, err = pd.Alloc(len(m.receives)*messageSize, uverbs.AccessLocalWrite); err != nil {
		return m, err
	}
	for i := range m.receives {
		m.receives[i] = uverbs.Recv{ID: uint64(i), Buf: m.mr.Section(i*messageSize, messageSize)}
	}
	m.sink, err = pd.Alloc(1, uverbs.AccessRemoteWrite)
	return m, err
}

// post adds the requests of a work, of which only the last has the flags.
func (m *mailbox) post(b uverbs.Batch, l *link, w *rsocket.Work, to uverbs.Remote, flags uverbs.Flags) {
	switch n := to.Len(); {
	case n == 0:
	case n <= l.inline:
		b.WriteInline(w.ID, to, uverbs.Unsignaled, w.Inline)
	default:
		b.Write(w.ID, to, uverbs.Unsignaled, l.send.Section(w.Offset, n))
	}
	var message [messageSize]byte
	binary.NativeEndian.PutUint32(message[:], uint32(w.Message))
	if !w.Confirm {
		b.SendInline(w.ID, flags, message[:])
		return
	}
	b.SendInline(w.ID, uverbs.Unsignaled, message[:])
	b.Read(w.ID, m.readable, flags, m.sink.Local())
}

// replenish posts the next n receives, whose slots have been read.
func (m *mailbox) replenish(qp *uverbs.QP, n int) error {
	for n > 0 {
		run := min(n, len(m.receives)-m.next)
		if err := qp.PostRecvs(m.receives[m.next:][:run]); err != nil {
			return err
		}
		m.next, n = (m.next+run)%len(m.receives), n-run
	}
	return nil
}

// cPeerPatience bounds the wait for a peer in C, which sends nothing until its program makes a call. By then it has
// long read the answer to its request.
const cPeerPatience = time.Second

// letPeerSpeak waits for the first message of the side that has dialled. siw fails a handshake whose answer is followed
// at once by data, and a card may hold that data back.
func (l *link) letPeerSpeak(ctx context.Context, peer rsocket.Hello) {
	if !peer.Extended {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cPeerPatience)
		defer cancel()
	}
	for l.cq.Stats().Waiting == 0 {
		select {
		case <-l.cq.Ready():
		case <-l.cm.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}

var errShortMessage = fmt.Errorf("%w: a message of less than %d bytes", ErrProtocol, messageSize)

// open returns the message of a receive that has succeeded.
func (m *mailbox) open(c *uverbs.Completion) (rsocket.Message, error) {
	if c.Len() != messageSize {
		return 0, errShortMessage
	}
	return rsocket.Message(binary.NativeEndian.Uint32(m.mr.Bytes()[c.ID()*messageSize:])), nil
}
