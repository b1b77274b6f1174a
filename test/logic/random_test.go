package logic

import (
	"cmp"
	"encoding/binary"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
	"github.com/goverbs/goverbs/uverbstest"
)

// These tests hand testify the T itself. Under the race detector, Go 1.26 leaks a frame of its shadow stack for
// each call of a promoted method through an interface, which makes a long run quadratic.

var operations = flag.Int("operations", 20_000, "how many random operations each test makes")

const (
	walkDepth = 8
	walkWords = 16
	wordSize  = 8
)

// A walk makes random calls on one connection over a lossy link, beside a model of what must come of them. Each
// request moves one word, between the peer's memory and a slot of its own.
type walk struct {
	*world
	random     *rand.Rand
	x, y       *rig.End
	slots, far *uverbs.MR
	inboxes    *uverbs.MR

	model    [walkWords]uint64 // the peer's memory, once all that was posted is done
	pending  []expected        // requests that have not been polled
	messages []uint64          // that the peer has yet to find
	posted   uint64
	offered  uint64 // receives that the peer has posted
	arrived  uint64
}

// An expected is a request, and what its slot holds afterwards.
type expected struct {
	id, value uint64
	op        uverbs.Op
	signalled bool
}

func slot(mr *uverbs.MR, id uint64) uverbs.Local {
	return mr.Section(int(id%walkDepth)*wordSize, wordSize)
}

func TestRandomRequestsAgreeWithAModel(t *testing.T) {
	inWorld(t, func(w *world) {
		const access = uverbs.AccessRemoteRead | uverbs.AccessRemoteWrite | uverbs.AccessRemoteAtomic
		k := &walk{world: w, random: rand.New(rand.NewPCG(w.Seed(), 0))}
		k.x, k.y = w.pair(uverbs.QPConfig{SendDepth: walkDepth, RecvDepth: walkDepth})
		k.slots, k.inboxes = k.x.Alloc(walkDepth*wordSize, 0), k.y.Alloc(walkDepth*wordSize, 0)
		k.far = k.y.Alloc(walkWords*wordSize, access)
		w.Inject(uverbstest.Fault{Drop: true, Attempts: 1, Chance: 0.02})
		w.Inject(uverbstest.Fault{DropAcks: true, Attempts: 1, Chance: 0.02})
		w.Inject(uverbstest.Fault{Delay: time.Millisecond, Chance: 0.02})
		for range *operations {
			k.step()
		}
		k.settle()
		for i, want := range k.model {
			require.Equal(w.T, want, binary.NativeEndian.Uint64(k.far.Bytes()[i*wordSize:]))
		}
	})
}

func (k *walk) step() {
	switch n := k.random.IntN(1000); {
	case n < 400:
		k.post()
	case n < 550:
		k.offer()
	case n < 800:
		k.poll(k.x.SendCQ, k.sent)
	case n < 950:
		k.poll(k.y.RecvCQ, k.received)
	case n < 997:
		time.Sleep(time.Duration(k.random.IntN(500)) * time.Millisecond)
	default:
		k.reconnect()
	}
}

// post commits or aborts a batch. One that does not fit must be refused whole.
func (k *walk) post() {
	count, room := 1+k.random.IntN(3), walkDepth-len(k.pending)
	b := k.x.Begin()
	if count > room || k.random.IntN(10) == 0 {
		for range count {
			b.Send(0, 0)
		}
		if count > room {
			require.ErrorIs(k.T, b.Commit(), uverbs.ErrQueueFull)
		}
		b.Abort()
		return
	}
	for i := range count {
		k.add(b, i == count-1 || k.random.IntN(2) == 0)
	}
	require.NoError(k.T, b.Commit())
}

func (k *walk) add(b uverbs.Batch, signalled bool) {
	// A read that is sent again may see a later write, unless that has a fence.
	flags, word := uverbs.Fence, k.random.IntN(walkWords)
	if !signalled {
		flags |= uverbs.Unsignaled
	}
	e := expected{id: k.posted, value: k.random.Uint64(), signalled: signalled}
	own, at := slot(k.slots, e.id), k.far.Remote().Section(word*wordSize, wordSize)
	binary.NativeEndian.PutUint64(own.Bytes(), e.value)
	switch e.op = []uverbs.Op{uverbs.OpWrite, uverbs.OpRead, uverbs.OpFetchAdd, uverbs.OpSend}[k.random.IntN(4)]; e.op {
	case uverbs.OpWrite:
		b.Write(e.id, at, flags, own)
		k.model[word] = e.value
	case uverbs.OpRead:
		b.Read(e.id, at, flags, own)
		e.value = k.model[word]
	case uverbs.OpFetchAdd:
		b.FetchAdd(e.id, at, e.value, flags, own)
		e.value, k.model[word] = k.model[word], k.model[word]+e.value
	default:
		b.Send(e.id, flags, own)
		k.messages = append(k.messages, e.value)
	}
	k.posted, k.pending = k.posted+1, append(k.pending, e)
}

func (k *walk) offer() {
	if k.offered-k.arrived == walkDepth {
		require.ErrorIs(k.T, k.y.QP.PostRecv(0), uverbs.ErrQueueFull)
		return
	}
	k.y.Recv(k.offered, slot(k.inboxes, k.offered))
	k.offered++
}

func (k *walk) poll(cq *uverbs.CQ, check func(*uverbs.Completion)) {
	var cs [4]uverbs.Completion
	for i := range rig.Must(cq.Poll(cs[:1+k.random.IntN(len(cs))]))(k.T) {
		require.NoError(k.T, cs[i].Err())
		check(&cs[i])
	}
}

// sent takes a completion, which stands for the unsignalled requests before it too.
func (k *walk) sent(c *uverbs.Completion) {
	for done := false; !done; k.pending = k.pending[1:] {
		e := k.pending[0]
		require.Equal(k.T, e.value, binary.NativeEndian.Uint64(slot(k.slots, e.id).Bytes()), "%v %d", e.op, e.id)
		if done = e.signalled; done {
			require.Equal(k.T, e, expected{c.ID(), e.value, c.Op(), true})
		}
	}
}

func (k *walk) received(c *uverbs.Completion) {
	require.Equal(k.T, k.arrived, c.ID())
	require.Equal(k.T, k.messages[0], binary.NativeEndian.Uint64(slot(k.inboxes, c.ID()).Bytes()))
	k.arrived, k.messages = k.arrived+1, k.messages[1:]
}

func (k *walk) settle() {
	rig.Until(k, "every request", func() bool {
		for range walkDepth {
			k.offer()
			k.poll(k.x.SendCQ, k.sent)
			k.poll(k.y.RecvCQ, k.received)
		}
		return len(k.pending)+len(k.messages) == 0
	})
}

// reconnect resets or replaces both QPs. Their receives must come back flushed.
func (k *walk) reconnect() {
	k.settle()
	time.Sleep(time.Second) // for what is still on its way
	flushed := rig.Must(k.y.QP.Drain(k.Context()))(k.T)
	require.ElementsMatch(k.T, rig.Count(k.arrived, int(k.offered-k.arrived)), rig.IDs(flushed))
	k.arrived = k.offered
	for _, end := range []*rig.End{k.x, k.y} {
		if k.random.IntN(2) == 0 {
			require.NoError(k.T, end.QP.Reset())
			continue
		}
		require.NoError(k.T, end.QP.Close())
		end.QP = rig.Must(end.PD.CreateQP(end.QP.Config()))(k.T)
	}
	rig.Connect(k.x, k.y, uverbs.ConnectOptions{AckTimeout: uverbs.Set(10 * time.Millisecond)})
}

// Writes and reads of random sizes meet deadlines, losses and delays, and the stream stays intact.
func TestRandomStreamStaysIntact(t *testing.T) {
	inWorld(t, func(w *world) {
		small := rdmanet.Options{ReadBuffer: 4096, WriteBuffer: 4096, AckTimeout: time.Millisecond}
		c, s := w.streams(small, small)
		w.Inject(uverbstest.Fault{Drop: true, Attempts: 1, Chance: 0.02})
		w.Inject(uverbstest.Fault{Delay: 100 * time.Microsecond, Chance: 0.05})
		text := rig.Pattern(w.Seed(), 1<<16)
		// move passes the text over and over, in pieces, until f ends the stream.
		move := func(side uint64, conn net.Conn, f func(step int, piece []byte) (int, error)) (total int, err error) {
			random := rand.New(rand.NewPCG(w.Seed(), side))
			for step := 0; err == nil || errors.Is(err, os.ErrDeadlineExceeded); step++ {
				if err := conn.SetDeadline(time.Now().Add(time.Duration(random.IntN(2000)) * time.Microsecond)); err != nil {
					return total, err
				}
				piece := text[total%len(text):]
				var n int
				n, err = f(step, piece[:min(len(piece), 1<<random.IntN(13))])
				total += n
			}
			return total, err
		}
		var written int
		writer := rig.Go(func() (err error) {
			written, err = move(1, c, func(step int, piece []byte) (int, error) {
				if step == *operations/10 {
					return 0, cmp.Or(c.CloseWrite(), io.EOF)
				}
				return c.Write(piece)
			})
			return err
		})
		got := make([]byte, len(text))
		read, err := move(2, s, func(_ int, piece []byte) (int, error) {
			n, err := s.Read(got[:len(piece)])
			rig.Same(w, piece[:n], got[:n])
			return n, err
		})
		require.Equal(w.T, io.EOF, err)
		require.Equal(w.T, io.EOF, <-writer)
		assert.Equal(w.T, written, read)
	})
}
