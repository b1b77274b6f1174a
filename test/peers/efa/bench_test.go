package efa

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/versus"
	"github.com/goverbs/goverbs/uverbs"
)

const (
	opsInSample = 256
	warmUp      = 200
)

// A contest is one SRD QP of each library, on rings of ordinary memory. Both take their default
// locks. The CQ has one sub-CQ and no doorbell, which is libefa's cheapest.
type contest struct {
	*pair
	*twinQPs
	cqs   *twinCQs
	c     loop
	batch int

	dest        uverbs.Dest
	remote      uverbs.Remote
	receives    []uverbs.Recv
	completions []uverbs.Completion
}

func forEachBatch(b *testing.B, match func(*contest) versus.Match) {
	for _, batch := range []int{1, 16} {
		b.Run(fmt.Sprintf("batch=%d", batch), func(b *testing.B) {
			m := match(newContest(b, batch))
			m.Ops, m.WarmUp = opsInSample, warmUp
			m.Run(b)
		})
	}
}

func newContest(tb testing.TB, batch int) *contest {
	p := newPair(tb, 1)
	cqs := p.createCQs(2*opsInSample, false)
	qps := p.createQPs(uverbs.QPConfig{Type: uverbs.SRD, SendDepth: opsInSample, RecvDepth: opsInSample, MaxRecvSGE: 1}, cqs)
	return &contest{
		pair: p, twinQPs: qps, cqs: cqs, batch: batch, c: newLoop(tb, qps.theirs, cqs.theirs, p.theirs.ahs[0], p.theirs.mr, batch),
		dest:     uverbs.Dest{AH: p.ours.ahs[0], QP: remoteQP, QKey: remoteQKey},
		remote:   uverbs.NewRemote(remoteAddress, memorySize, remoteKey),
		receives: make([]uverbs.Recv, batch), completions: make([]uverbs.Completion, batch),
	}
}

// A step does n operations and reports whether all went well.
type step func(n int) bool

func (c *contest) reads(n int) bool {
	qp, mr := c.twinQPs.ours, c.pair.ours.mr
	for i := 0; i < n; {
		b := qp.Begin()
		b.To(c.dest)
		for end := i + c.batch; i < end; i++ {
			b.Read(uint64(i), c.remote.Section(i*slot, slot), 0, mr.Section(i*slot, slot))
		}
		if b.Commit() != nil {
			return false
		}
	}
	return true
}

func (c *contest) sends(n int) bool {
	qp, mr := c.twinQPs.ours, c.pair.ours.mr
	for i := 0; i < n; {
		b := qp.Begin()
		b.To(c.dest)
		for end := i + c.batch; i < end; i++ {
			b.Send(uint64(i), 0, mr.Section(i*slot, slot))
		}
		if b.Commit() != nil {
			return false
		}
	}
	return true
}

func (c *contest) postReceives(n int) bool {
	qp, mr := c.twinQPs.ours, c.pair.ours.mr
	var err error
	for i := 0; i < n && err == nil; i += c.batch {
		if c.batch == 1 {
			err = qp.PostRecv(uint64(i), mr.Section(i*slot, slot))
			continue
		}
		for j := range c.receives {
			c.receives[j].ID, c.receives[j].Buf = uint64(i+j), mr.Section((i+j)*slot, slot)
		}
		err = qp.PostRecvs(c.receives)
	}
	return err == nil
}

func (c *contest) poll(n int) bool {
	sum := 0
	for i := 0; i < n; i += c.batch {
		got, _ := c.cqs.ours.Poll(c.completions) // An error shows in the sum.
		for j := range got {
			if done := &c.completions[j]; done.Status() == uverbs.StatusSuccess {
				sum += int(done.ID())
			}
		}
	}
	return sum == sumOfIDs(n)
}

func (c *contest) must(steps ...step) func(int) {
	return func(n int) {
		for _, s := range steps {
			if !s(n) {
				c.tb.Fatal("an operation failed")
			}
		}
	}
}

// completing returns the step in which the device finishes all that the QP has posted.
func completing(qp *cardQP) step {
	return func(n int) bool {
		for _, q := range []*cardQueue{&qp.send, &qp.recv} {
			for _, id := range q.fetch() {
				q.complete(id, outcome{length: slot})
				n--
			}
		}
		return n == 0
	}
}

// posting times ours against each of libefa's ways.
func (c *contest) posting(ours step, theirs map[string]step) versus.Match {
	m := versus.Match{Ours: versus.Side{Run: c.must(ours), After: c.must(completing(c.ourCard), c.poll)}}
	for name, post := range theirs {
		m.Baselines = append(m.Baselines, versus.Side{Name: name, Run: c.must(post), After: c.must(completing(c.theirCard), c.c.pollArray)})
	}
	return m
}

func (c *contest) polling(ourPost, theirPost step) versus.Match {
	fill := c.must(theirPost, completing(c.theirCard))
	return versus.Match{
		Ours: versus.Side{Before: c.must(ourPost, completing(c.ourCard)), Run: c.must(c.poll)},
		Baselines: []versus.Side{
			{Name: "poll_cq", Before: fill, Run: c.must(c.c.pollArray)},
			{Name: "start_poll", Before: fill, Run: c.must(c.c.pollLazily)},
		},
	}
}

func BenchmarkEFARead(b *testing.B) {
	forEachBatch(b, func(c *contest) versus.Match { return c.posting(c.reads, map[string]step{"wr": c.c.buildReads}) })
}

func BenchmarkEFASend(b *testing.B) {
	forEachBatch(b, func(c *contest) versus.Match {
		return c.posting(c.sends, map[string]step{"wr": c.c.buildSends, "post_send": c.c.postSends})
	})
}

func BenchmarkEFARecv(b *testing.B) {
	forEachBatch(b, func(c *contest) versus.Match {
		return c.posting(c.postReceives, map[string]step{"post_recv": c.c.postReceives})
	})
}

func BenchmarkEFAPollSend(b *testing.B) {
	forEachBatch(b, func(c *contest) versus.Match { return c.polling(c.sends, c.c.postSends) })
}

func BenchmarkEFAPollRecv(b *testing.B) {
	forEachBatch(b, func(c *contest) versus.Match { return c.polling(c.postReceives, c.c.postReceives) })
}

// The timed loops of both sides must do the same work.
func TestTimedLoopsWriteTheSameBytes(t *testing.T) {
	for _, batch := range []int{1, 16} {
		t.Run(fmt.Sprint(batch), func(t *testing.T) {
			c := newContest(t, batch)
			for _, both := range [][2]step{
				{c.reads, c.c.buildReads}, {c.sends, c.c.buildSends}, {c.sends, c.c.postSends}, {c.postReceives, c.c.postReceives},
			} {
				c.must(both[0], completing(c.ourCard), c.poll, both[1], completing(c.theirCard), c.c.pollLazily)(opsInSample)
				require.NoError(t, differ("send ring", c.ourCard.send.ring, c.theirCard.send.ring))
				require.NoError(t, differ("receive ring", c.ourCard.recv.ring, c.theirCard.recv.ring))
			}
		})
	}
}
