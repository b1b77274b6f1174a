package mlx5

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

var theirOps = map[uverbs.Op]verbs.Completed{
	uverbs.OpSend: verbs.CompletedSend, uverbs.OpSendImm: verbs.CompletedSend, uverbs.OpSendInvalidate: verbs.CompletedSend,
	uverbs.OpWrite: verbs.CompletedWrite, uverbs.OpWriteImm: verbs.CompletedWrite, uverbs.OpRead: verbs.CompletedRead,
	uverbs.OpFetchAdd: verbs.CompletedFetchAdd, uverbs.OpCompareSwap: verbs.CompletedCompareSwap,
	uverbs.OpBind: verbs.CompletedBind, uverbs.OpInvalidate: verbs.CompletedInvalidate, uverbs.OpSendTSO: verbs.CompletedTSO,
	uverbs.OpRecv: verbs.CompletedRecv, uverbs.OpRecvWriteImm: verbs.CompletedRecvWriteImm,
}

// translate words a completion of ours as libibverbs does.
func translate(c *uverbs.Completion) verbs.Completion {
	raw := (*driver.Completion)(unsafe.Pointer(c)) // for what has no accessor
	out := verbs.Completion{ID: c.ID(), QP: c.QP(), Status: uint32(c.Status()), Vendor: raw.Vendor}
	if c.Err() != nil {
		return out
	}
	out.Op = theirOps[c.Op()]
	switch c.Op() {
	case uverbs.OpRecv, uverbs.OpRecvWriteImm, uverbs.OpRead, uverbs.OpFetchAdd, uverbs.OpCompareSwap:
		out.Len = uint32(c.Len())
	default: // libmlx5 gives no length
	}
	out.SourceQP, out.SourceLID, out.ChecksumOK = c.SourceQP(), c.SourceLID(), c.ChecksumOK()
	out.SL, out.PathBits, out.PKeyIndex, out.HasGRH = raw.SL, raw.PathBits, raw.PKeyIndex, raw.Flags&driver.HasGRH != 0
	out.Imm, out.HasImm = c.Imm()
	out.HasImm = out.HasImm || c.Op() == uverbs.OpSendImm || c.Op() == uverbs.OpWriteImm
	if key, ok := c.Invalidated(); ok {
		out.Imm, out.HasInvalidated = uint32(key), true
	}
	return out
}

// meaningful clears what libmlx5 reports from fields that hold something else.
func meaningful(c verbs.Completion, kind uverbs.QPType) verbs.Completion {
	if c.HasImm || c.HasInvalidated || kind == uverbs.RawPacket {
		c.PKeyIndex = 0
	}
	if kind == uverbs.RawPacket {
		c.SourceQP, c.SourceLID, c.SL, c.PathBits = 0, 0, 0, 0
	}
	if c.Status == 0 {
		c.Vendor = 0 // may be left from a page fault that was skipped
	}
	c.HasGRH = c.HasGRH && kind == uverbs.UD
	return c
}

// take polls both CQs for up to n completions, and returns how many there were.
func (t *twin) take(q *twinCQ, n int) (int, error) {
	theirs, theirErr := q.theirs.Poll(n)
	ours := make([]uverbs.Completion, n)
	n, err := q.ours.Poll(ours)
	if err = errors.Join(theirErr, err); err != nil {
		return 0, err
	}
	if n != len(theirs) {
		return 0, fmt.Errorf("%s: libmlx5 has %d, and we have %d", completions, len(theirs), n)
	}
	for i := range n {
		owner := t.qps[slices.IndexFunc(t.qps, func(q *twinQP) bool { return q.device.theirs.number == theirs[i].QP })]
		want, got := meaningful(theirs[i], owner.QPType), translate(&ours[i])
		if t.link == pretend.Ethernet { // where libmlx5 reads InfiniBand's fields all the same
			want.SourceLID, want.PathBits, want.SL = 0, 0, got.SL
		}
		if want != got {
			return 0, fmt.Errorf("%s on %s:\nlibmlx5 %+v\nours    %+v", completions, owner.QPType, want, got)
		}
		owner.retire(&ours[i])
	}
	t.tally.completions += n
	return n, nil
}

func (q *twinQP) retire(c *uverbs.Completion) {
	if c.Op().IsRecv() {
		*q.recvQueue().posted--
		return
	}
	q.sends = q.sends[slices.IndexFunc(q.sends, func(s sent) bool { return s.id == c.ID() })+1:]
}

func (t *twin) poll(q *twinCQ) error {
	if _, err := t.take(q, t.between(1, 4*maxBatch)); err != nil {
		return err
	}
	return t.compareCQ(q)
}

func (t *twin) drain(q *twinCQ) error {
	for {
		if n, err := t.take(q, maxBatch); err != nil {
			return err
		} else if n == 0 {
			return t.compareCQ(q)
		}
	}
}

// arm asks for an event and raises it, so that the next request has another
// sequence number.
func (t *twin) arm(q *twinCQ) error {
	if err := t.drain(q); err != nil {
		return err
	}
	if t.oneIn(2) {
		over, cancel := context.WithCancel(context.Background())
		cancel()
		if _, err := q.ours.WaitSolicited(over, make([]uverbs.Completion, 1)); !errors.Is(err, context.Canceled) {
			return errors.Join(errors.New("a wait on an empty CQ was not cancelled"), err)
		}
		if err := errors.Join(q.theirs.Arm(true), t.compareCQ(q), t.compareUARs(0)); err != nil {
			return err
		}
	}
	ready := q.ours.Ready()
	if err := errors.Join(q.theirs.Arm(false), t.compareCQ(q), t.compareUARs(0)); err != nil {
		return err
	}
	require.NoError(t.tb, t.cards.theirs.context.Notify(q.device.theirs.object))
	require.NoError(t.tb, q.theirs.TakeEvent())
	require.NoError(t.tb, t.cards.ours.context.Notify(q.device.ours.object))
	select {
	case <-ready:
	case <-time.After(time.Minute):
		return errors.New("an event did not make our CQ ready")
	}
	t.tally.note(armedCQ)
	return nil
}

// resize changes the depth while completions wait.
func (t *twin) resize(q *twinCQ) error {
	depth := q.device.theirs.unpolled() + t.between(3, 100)
	if err := errors.Join(q.theirs.Resize(depth), q.ours.Resize(depth)); err != nil {
		return err
	}
	t.tally.note(resizedCQ)
	return errors.Join(t.drain(q), t.comparePayloads())
}
