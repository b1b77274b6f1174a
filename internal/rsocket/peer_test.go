package rsocket

import (
	"context"
	"encoding/binary"
	"io"
	"math"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// alone returns a stream whose peer is the test itself.
func alone(t testing.TB) end {
	t.Helper()
	link, _ := newLinks(MinRing, MinRing)
	return link.start(t, Options{})
}

func (e end) offer(b Buffer, entry int) {
	b.put(e.link.mem.table()[entry*bufferSize:], binary.LittleEndian)
	e.link.inject(message(kindGrant, credits), bufferSize)
}

func TestViolations(t *testing.T) {
	good := Buffer{Addr: 4096, Key: 2, Length: 100}
	for want, misbehave := range map[string]func(end){
		"claims 0 bytes":        func(e end) { e.link.inject(message(kindData, 0), 0) },
		"claims 9 bytes":        func(e end) { e.link.inject(message(kindData, 9), 8) },
		"overruns the 4096":     func(e end) { e.link.inject(message(kindData, MinRing+1), MinRing+1) },
		"no known kind":         func(e end) { e.link.inject(message(6, 0), 24) },
		"control message 3":     func(e end) { e.link.inject(message(kindControl, 3), 0) },
		"grant carries 8 bytes": func(e end) { e.link.inject(message(kindGrant, credits), 8) },
		"leaves 129 credits":    func(e end) { e.link.inject(message(kindGrant, credits+1), 0) },
		"leaves 127 credits":    func(e end) { e.link.inject(message(kindGrant, credits-1), 0) },
		"buffer is empty":       func(e end) { e.offer(Buffer{Addr: 1}, 1) },
		"wraps around":          func(e end) { e.offer(Buffer{Addr: math.MaxUint64, Length: 2}, 1) },
		"still in use":          func(e end) { e.offer(good, 1); e.offer(good, 0) },
		"after the end": func(e end) {
			e.link.inject(message(kindControl, controlShutdown), 0)
			e.link.inject(message(kindData, 1), 1)
		},
	} {
		e := alone(t)
		misbehave(e)
		_, err := io.ReadAll(e)
		require.ErrorIs(t, err, ErrProtocol, want)
		require.ErrorContains(t, err, want)
		_, err = e.Write([]byte("x"))
		require.ErrorIs(t, err, ErrProtocol, want)
	}
}

func TestDataWithoutCredit(t *testing.T) {
	in := inbound{ring: make([]byte, MinRing), offered: MinRing, seq: math.MaxUint16, limit: 0}
	require.NoError(t, in.arrive(1, 1))
	assert.ErrorContains(t, in.arrive(1, 1), "without a credit")
}

func TestOffersUseThePeersByteOrder(t *testing.T) {
	link, other := newLinks(MinRing, MinRing)
	hello := other.mem.Hello()
	hello.BigEndian = true
	New(link, link.mem, hello, Options{})
	want := Buffer{Addr: link.mem.Addr + MinRing/2, Key: link.mem.Key, Length: MinRing / 2}
	assert.Equal(t, want, parseBuffer(other.mem.table()[bufferSize:], binary.BigEndian))
}

// librdmacm adds its queue's size to the sequence without reducing the sum.
func TestGrantIgnoresHighBits(t *testing.T) {
	e := alone(t)
	e.link.inject(message(kindGrant, 1<<16|credits), 0)
	_, err := e.Write([]byte("x"))
	assert.NoError(t, err)
}

// chatter is a link on which keep-alives never stop coming.
type chatter struct{ *fakeLink }

func (chatter) Poll(cs []Completion) (int, error) {
	for i := range cs {
		cs[i] = Completion{Arrival: true, Message: message(kindControl, controlKeepAlive)}
	}
	return len(cs), nil
}

func (c chatter) Wait(_ context.Context, cs []Completion) (int, error) { return c.Poll(cs) }

func TestEndlessMessagesDoNotHoldUpADeadline(t *testing.T) {
	link, other := newLinks(MinRing, MinRing)
	s := New(chatter{link}, link.mem, other.mem.Hello(), Options{})
	require.NoError(t, s.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
	_, err := s.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.NoError(t, s.Close())
}

// FuzzMessages plays a table and then messages, each a Message and a length.
func FuzzMessages(f *testing.F) {
	script := func(words ...uint32) (b []byte) {
		for _, w := range words {
			b = binary.LittleEndian.AppendUint32(b, w)
		}
		return b
	}
	table := script(0, 2, 2, 64, 64, 2, 2, 64)
	f.Add(table, script(100, 100, uint32(message(kindGrant, credits)), bufferSize,
		uint32(message(kindControl, controlShutdown)), 0))
	f.Add(table, script(MinRing, MinRing, 1, 1))
	f.Add([]byte{}, script(math.MaxUint32, math.MaxUint32))
	f.Fuzz(func(t *testing.T, table, messages []byte) {
		e := alone(t)
		copy(e.link.mem.table(), table)
		var carried int64
		ended := false
		for ; len(messages) >= 8; messages = messages[8:] {
			m, length := Message(binary.LittleEndian.Uint32(messages)), binary.LittleEndian.Uint32(messages[4:])
			e.link.inject(m, length)
			carried += int64(length)
			ended = ended || m.kind() == kindControl
		}
		e.link.sever()
		n, err := e.WriteTo(io.Discard)
		require.LessOrEqual(t, n, min(carried, MinRing))
		require.True(t, err != nil || ended, "a clean end that the peer never sent")
		require.LessOrEqual(t, e.out.limit-e.out.seq, uint16(credits))
		_, err = e.Write(make([]byte, 2*MinRing))
		require.Error(t, err)
	})
}
