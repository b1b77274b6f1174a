package rsocket

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	errFlushed = errors.New("flushed")
	errMisuse  = errors.New("link misused")
)

// fakeLink is one end of an in-memory queue pair. It reads the send ring only
// when it delivers, so memory that is reused too early shows as corruption.
type fakeLink struct {
	mu   *sync.Mutex // shared by both ends
	mem  Memory
	peer *fakeLink
	wake chan struct{}

	held       bool // queue writes without delivering them
	broken     bool
	queued     []Work
	done       []Completion
	taken      int
	receives   int
	posted     uint64
	reaped     uint64
	probes     int
	largest    uint32
	closeCalls int
}

func newMemory(send, recv int, key uint32) Memory {
	return Memory{Send: make([]byte, send), Recv: make([]byte, recv+TableSize), Addr: uint64(key) << 32, Key: key}
}

func newLinks(send, recv int) (a, b *fakeLink) {
	mu := new(sync.Mutex)
	a = &fakeLink{mu: mu, mem: newMemory(send, recv, 1), wake: make(chan struct{}, 1), receives: RecvDepth}
	b = &fakeLink{mu: mu, mem: newMemory(send, recv, 2), wake: make(chan struct{}, 1), receives: RecvDepth}
	a.peer, b.peer = b, a
	return a, b
}

// end is a stream together with its link.
type end struct {
	*Stream
	link *fakeLink
}

const patience = time.Minute

func (l *fakeLink) start(t testing.TB, opts Options) end {
	t.Helper()
	hello, err := ParseHello(l.peer.mem.Hello().Marshal())
	require.NoError(t, err)
	return end{New(l, l.mem, hello, opts), l}
}

func newPair(t testing.TB, send, recv int) (a, b end) {
	t.Helper()
	la, lb := newLinks(send, recv)
	return la.start(t, Options{Linger: patience}), lb.start(t, Options{Linger: patience})
}

func (l *fakeLink) push(c Completion) {
	l.done = append(l.done, c)
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *fakeLink) Post(w Work) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.posted++
	l.largest = max(l.largest, w.To.Length)
	if l.closeCalls > 0 || l.posted-l.reaped > SendDepth || len(w.Inline) > InlineSize {
		return errMisuse
	}
	if w.Silent {
		l.probes++
	}
	switch {
	case l.broken:
		l.push(Completion{Err: errFlushed})
	case l.held:
		w.Inline = append([]byte(nil), w.Inline...)
		l.queued = append(l.queued, w)
	default:
		l.deliver(w)
	}
	return nil
}

func (l *fakeLink) deliver(w Work) {
	if n := int(w.To.Length); n > 0 {
		src := w.Inline
		if n > InlineSize {
			src = l.mem.Send[w.Offset : w.Offset+n]
		}
		at, to := w.To.Addr-l.peer.mem.Addr, l.peer.mem
		if w.To.Key != to.Key || at > uint64(len(to.Recv)) || n > len(to.Recv[at:]) {
			l.push(Completion{Err: errors.New("remote access error")})
			return
		}
		copy(to.Recv[at:], src)
	}
	if !w.Silent {
		if l.peer.receives--; l.peer.receives < 0 {
			l.push(Completion{Err: errors.New("receiver not ready")})
			return
		}
		l.peer.push(Completion{Arrival: true, Message: w.Message, Length: w.To.Length})
	}
	if w.Signal {
		l.push(Completion{ID: w.ID})
	}
}

func (l *fakeLink) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

// hold stops or restarts delivery.
func (l *fakeLink) hold(on bool) {
	l.locked(func() {
		l.held = on
		for ; !on && len(l.queued) > 0; l.queued = l.queued[1:] {
			l.deliver(l.queued[0])
		}
	})
}

// sever puts the link in the error state, as a disconnection does.
func (l *fakeLink) sever() {
	l.locked(func() {
		l.broken = true
		l.push(Completion{Err: errFlushed})
	})
}

func (l *fakeLink) inject(m Message, length uint32) {
	l.locked(func() { l.push(Completion{Arrival: true, Message: m, Length: length}) })
}

func (l *fakeLink) Replenish(n int) error {
	l.locked(func() { l.receives += n })
	return nil
}

func (l *fakeLink) Poll(cs []Completion) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := copy(cs, l.done[l.taken:])
	if l.taken += n; l.taken == len(l.done) {
		l.done, l.taken = l.done[:0], 0
	}
	for _, c := range cs[:n] {
		l.reaped = max(l.reaped, c.ID)
	}
	return n, nil
}

func (l *fakeLink) Wait(ctx context.Context, cs []Completion) (int, error) {
	for {
		if n, err := l.Poll(cs); n > 0 {
			return n, err
		}
		select {
		case <-l.wake:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func (l *fakeLink) Close() error {
	l.locked(func() { l.closeCalls++ })
	l.peer.sever()
	return nil
}
