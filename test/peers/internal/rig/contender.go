package rig

import (
	"bytes"
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/versus"
)

// Loops are one library's way through a case. Requests are numbered from zero.
type Loops struct {
	// Post posts n requests.
	Post func(n int) error

	// Poll takes n completions, which must all be there and be successes. It returns the sum of their
	// ids and of the lengths that were received.
	Poll func(n int) (sum int, err error)
}

// A Contender is a library on queues of its own. Its methods end the test if anything is amiss.
type Contender struct {
	Name string

	// Context is the contender's on the pretend kernel.
	Context *pretend.Context

	rig   *Rig
	loops Loops
	card  Card
	qps   []*pretend.Object

	completions, sum int // that are due from the next poll
}

// Contender returns the one whose QPs were created last, on the newest context.
func (r *Rig) Contender(name string, loops Loops) *Contender {
	context := r.Kernel.Newest()
	card, ok := context.Driver.(Card)
	require.True(r.TB, ok, "the driver %T is no rig.Card", context.Driver)
	qps := context.Objects(pretend.CreateQP)
	return &Contender{Name: name, Context: context, rig: r, loops: loops, card: card, qps: qps[len(qps)-r.QPs:]}
}

// Post posts n requests.
func (c *Contender) Post(n int) {
	if err := c.loops.Post(n); err != nil {
		c.rig.TB.Fatalf("%s: post: %v", c.Name, err)
	}
}

// Complete has the card complete the n requests that were posted, in their order.
func (c *Contender) Complete(n int) { c.complete(n, func([]byte) {}) }

func (c *Contender) complete(n int, visit func(entry []byte)) {
	complete := c.card.CompleteSend
	if c.rig.shape().receive {
		complete = c.card.CompleteReceive
	}
	batch := c.rig.PostBatch()
	for i := range n {
		qp := i / batch % len(c.qps)
		entry := complete(c.qps[qp])
		if entry == nil {
			c.rig.TB.Fatalf("%s: the card does not find request %d on QP %d", c.Name, i, qp)
		}
		visit(entry)
	}
	c.completions, c.sum = c.rig.expected(n)
}

// Poll takes the completions of the last Complete.
func (c *Contender) Poll() {
	if sum, err := c.loops.Poll(c.completions); err != nil || sum != c.sum {
		c.rig.TB.Fatalf("%s: poll: ids and lengths sum to %d, and should to %d; error: %v", c.Name, sum, c.sum, err)
	}
}

// side times what the case is about, and does the rest around it.
func (c *Contender) side() versus.Side {
	if c.rig.shape().polled {
		fill := func(n int) {
			c.Post(n)
			c.Complete(n)
		}
		return versus.Side{Name: c.Name, Before: fill, Run: func(int) { c.Poll() }}
	}
	drain := func(n int) {
		c.Complete(n)
		c.Poll()
	}
	return versus.Side{Name: c.Name, Run: c.Post, After: drain}
}

func sides(contenders []*Contender) []versus.Side {
	all := make([]versus.Side, len(contenders))
	for i, c := range contenders {
		all[i] = c.side()
	}
	return all
}

// entries runs one sample, and returns the work queue entries that the card found.
func (c *Contender) entries() (all [][]byte) {
	n := c.rig.Requests()
	c.Post(n)
	c.complete(n, func(entry []byte) { all = append(all, bytes.Clone(entry)) })
	c.Poll()
	return all
}

// sameEntries runs one sample of each contender, and returns the first difference from the first one's.
func sameEntries(contenders []*Contender) error {
	first := contenders[0]
	want := first.entries()
	for _, c := range contenders[1:] {
		for i, got := range c.entries() {
			if !bytes.Equal(want[i], got) {
				return fmt.Errorf("request %d differs:\n%-12s % x\n%-12s % x", i, first.Name, want[i], c.Name, got)
			}
		}
	}
	return nil
}

// PostAndPoll times both, and leaves out the card's work between them.
func (c *Contender) PostAndPoll() versus.Side {
	return versus.Side{Name: c.Name, Run: c.Post, Pause: c.Complete, Resume: func(int) { c.Poll() }}
}
