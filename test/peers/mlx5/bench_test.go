package mlx5

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/test/peers/internal/versus"
	"github.com/goverbs/goverbs/uverbs"
)

// sampleSize is the number of requests in a sample, and the depth of each queue.
const sampleSize = 256

// BenchmarkMlx5 times the processor's part of the data path. Every side has a
// context and rings of its own, of equal size, and its default locking. Each
// request is signalled and has its own id and addresses. The device works
// between the samples, from what it finds in the rings, and every request must
// complete.
func BenchmarkMlx5(b *testing.B) {
	for _, c := range []struct {
		name  string
		match func(*bench) versus.Match
	}{{"write", (*bench).write}, {"inline", (*bench).inline}, {"recv", (*bench).recv}, {"poll", (*bench).poll}} {
		for _, batch := range []int{1, 16} {
			b.Run(fmt.Sprintf("%s/batch=%d", c.name, batch), func(b *testing.B) {
				m := c.match(&bench{b, pretend.Start(b, infiniBand.device()), verbs.Buffer(b, sampleSize*slot), batch})
				m.Ops, m.WarmUp = sampleSize, 50
				m.Run(b)
			})
		}
	}
}

type bench struct {
	testing.TB
	kernel *pretend.Kernel
	buffer []byte
	batch  int
}

func (b *bench) write() versus.Match {
	ours := b.ours()
	post, build, cgo := b.theirs(plain, verbs.Write), b.theirs(extended, verbs.Write), b.theirs(plain, verbs.Write)
	return versus.Match{
		Ours:      ours.sending("", ours.writes),
		Baselines: []versus.Side{post.sending("post_send", post.postWrites), build.sending("wr", build.buildWrites)},
		Others:    []versus.Side{cgo.sending("cgo", cgo.cgoSends)},
	}
}

func (b *bench) inline() versus.Match {
	ours := b.ours()
	post, build, cgo := b.theirs(plain, verbs.Send), b.theirs(extended, verbs.Send), b.theirs(plain, verbs.Send)
	return versus.Match{
		Ours:      ours.sending("", ours.inlines),
		Baselines: []versus.Side{post.sending("post_send", post.postInlines), build.sending("wr", build.buildInlines)},
		Others:    []versus.Side{cgo.sending("cgo", cgo.cgoSends)},
	}
}

func (b *bench) recv() versus.Match {
	ours, post, cgo := b.ours(), b.theirs(plain, verbs.Write), b.theirs(plain, verbs.Write)
	return versus.Match{
		Ours:      ours.receiving("", ours.receives),
		Baselines: []versus.Side{post.receiving("post_recv", post.postReceives)},
		Others:    []versus.Side{cgo.receiving("cgo", cgo.cgoReceives)},
	}
}

func (b *bench) poll() versus.Match {
	ours := b.ours()
	array, lazy, cgo := b.theirs(plain, verbs.Write), b.theirs(extended, verbs.Write), b.theirs(plain, verbs.Write)
	return versus.Match{
		Ours: ours.polling("", ours.writes, ours.poll),
		Baselines: []versus.Side{
			array.polling("poll_cq", array.postWrites, array.pollArray),
			lazy.polling("start_poll", lazy.postWrites, lazy.pollLazily),
		},
		Others: []versus.Side{cgo.polling("cgo", cgo.postWrites, cgo.cgoPoll)},
	}
}

// A work does n operations and reports whether all went well.
type work func(n int) bool

// A rig is one side's queues, as its card sees them.
type rig struct {
	tb    testing.TB
	card  *card
	qp    *qp
	cq    *cq
	drain work
}

func (b *bench) rig(drain work) rig {
	c := newestCard(b.kernel)
	return rig{b, c, c.newestQP(), c.newestCQ(), drain}
}

func (r rig) must(w work) func(int) {
	return func(n int) {
		if !w(n) {
			r.tb.Fatal("a request failed or is missing")
		}
	}
}

func (r rig) completeSends() {
	for w, ok := r.qp.fetch(); ok; w, ok = r.qp.fetch() {
		var e cqe
		r.card.sent(&e, r.qp, w)
		r.cq.push(e)
	}
}

func (r rig) completeReceives() {
	for r.qp.received != r.qp.recvCounter() {
		var e cqe
		e.setOpcode(cqeSend)
		r.card.received(&e, r.qp)
		r.cq.push(e)
	}
}

func (r rig) posting(name string, post work, complete func()) versus.Side {
	return versus.Side{Name: name, Run: r.must(post), After: func(n int) {
		complete()
		r.must(r.drain)(n)
	}}
}

func (r rig) sending(name string, post work) versus.Side {
	return r.posting(name, post, r.completeSends)
}

func (r rig) receiving(name string, post work) versus.Side {
	return r.posting(name, post, r.completeReceives)
}

func (r rig) polling(name string, post, poll work) versus.Side {
	return versus.Side{Name: name, Run: r.must(poll), Before: func(n int) {
		r.must(post)(n)
		r.completeSends()
	}}
}

// An api is one of the two generations of libibverbs' data path.
type api bool

const plain, extended api = false, true

type theirSide struct {
	rig
	loop
}

// theirs prepares libmlx5 for writes, or for inline sends.
func (b *bench) theirs(generation api, op verbs.Opcode) theirSide {
	dev := verbs.Open(b, deviceName)
	cfg := verbs.QPConfig{Type: verbs.RC, SendDepth: sampleSize, RecvDepth: sampleSize, SendSGEs: 1, RecvSGEs: 1, Inline: inlineSize}
	drain := loop.pollArray
	if generation == extended {
		cfg.SendCQ, cfg.Built, drain = createLazyCQ(dev, sampleSize), reliable, loop.pollLazily
	} else {
		cfg.SendCQ = dev.CreateCQ(sampleSize)
	}
	cfg.RecvCQ = cfg.SendCQ
	qp := dev.CreateQP(cfg)
	qp.Enter(verbs.Init, verbs.RTR, verbs.RTS)
	l := newLoop(b, qp, cfg.SendCQ, dev.Register(b.buffer, verbs.LocalWrite), b.batch)
	if op == verbs.Write {
		l.prepare(op, 0, writeSize)
	} else {
		l.prepare(op, verbs.Inline, inlineSize)
	}
	return theirSide{b.rig(func(n int) bool { return drain(l, n) }), l}
}

type ourSide struct {
	rig
	queue       *uverbs.QP
	completions *uverbs.CQ
	mr          *uverbs.MR
	remote      uverbs.Remote
	batch       int
	list        []uverbs.Recv
	cs          []uverbs.Completion
}

func (b *bench) ours() *ourSide {
	dev, pd := openOurs(b)
	s := &ourSide{
		remote: uverbs.NewRemote(remoteAddress, len(b.buffer), remoteKey), batch: b.batch,
		list: make([]uverbs.Recv, b.batch), cs: make([]uverbs.Completion, b.batch),
	}
	var err error
	s.mr, err = pd.Register(b.buffer, uverbs.AccessLocalWrite)
	require.NoError(b, err)
	s.completions, err = dev.CreateCQ(uverbs.CQConfig{Depth: sampleSize})
	require.NoError(b, err)
	s.queue, err = pd.CreateQP(uverbs.QPConfig{
		Type: uverbs.RC, SendCQ: s.completions, RecvCQ: s.completions,
		SendDepth: sampleSize, RecvDepth: sampleSize, MaxSendSGE: 1, MaxRecvSGE: 1, MaxInline: inlineSize,
	})
	require.NoError(b, err)
	activate(b, s.queue)
	s.rig = b.rig(s.poll)
	return s
}

func (s *ourSide) writes(n int) bool {
	for i := 0; i < n; {
		b := s.queue.Begin()
		for end := i + s.batch; i < end; i++ {
			b.Write(uint64(i), s.remote.Section(i*slot, writeSize), 0, s.mr.Section(i*slot, writeSize))
		}
		if b.Commit() != nil {
			return false
		}
	}
	return true
}

func (s *ourSide) inlines(n int) bool {
	data := s.mr.Bytes()
	for i := 0; i < n; {
		b := s.queue.Begin()
		for end := i + s.batch; i < end; i++ {
			b.SendInline(uint64(i), 0, data[i*slot:i*slot+inlineSize])
		}
		if b.Commit() != nil {
			return false
		}
	}
	return true
}

func (s *ourSide) receives(n int) bool {
	if s.batch > 1 {
		return s.receiveLists(n)
	}
	for i := range n {
		if s.queue.PostRecv(uint64(i), s.mr.Section(i*slot, writeSize)) != nil {
			return false
		}
	}
	return true
}

func (s *ourSide) receiveLists(n int) bool {
	list := s.list
	for i := 0; i < n; {
		for j := range list {
			list[j].ID, list[j].Buf = uint64(i), s.mr.Section(i*slot, writeSize)
			i++
		}
		if s.queue.PostRecvs(list) != nil {
			return false
		}
	}
	return true
}

func (s *ourSide) poll(n int) bool {
	cs, sum := s.cs, 0
	for i := 0; i < n; i += len(cs) {
		if got, err := s.completions.Poll(cs); got != len(cs) || err != nil {
			return false
		}
		for j := range cs {
			if cs[j].Err() != nil {
				return false
			}
			sum += int(cs[j].ID())
		}
	}
	return sum == sumOfIDs(n)
}
