package oracle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

// take polls both CQs for up to n completions, and returns how many there were.
func (t *Twin) take(q *CQ, n int) (int, error) {
	if t.Unordered {
		n = t.Sizes.CQDepth.Most // Only all that a CQ holds is sure to be the same set.
	}
	theirs, theirErr := q.Theirs.Poll(n)
	ours := make([]uverbs.Completion, n)
	n, err := q.Ours.Poll(ours)
	if err = errors.Join(theirErr, err); err != nil {
		return 0, fmt.Errorf("%s: %w", Completions, err)
	}
	if ours = ours[:n]; n != len(theirs) {
		return 0, fmt.Errorf("%s: %s has %d, and we have %d", Completions, t.Library, len(theirs), n)
	}
	if t.Unordered {
		slices.SortFunc(theirs, func(a, b verbs.Completion) int { return cmp.Compare(a.ID, b.ID) })
		slices.SortFunc(ours, func(a, b uverbs.Completion) int { return cmp.Compare(a.ID(), b.ID()) })
	}
	for i := range n {
		owner := t.QPs[slices.IndexFunc(t.QPs, func(q *QP) bool { return q.Theirs.Number() == theirs[i].QP })]
		want, got := theirs[i], translate(&ours[i])
		t.cards.MaskCompletion(owner, &want, &got)
		if want, got = defined(want), defined(got); want != got {
			return 0, fmt.Errorf("%s on %s:\n%-10s %+v\n%-10s %+v", Completions, owner.Type, t.Library, want, "ours",
				got)
		}
		t.retire(owner, &ours[i])
	}
	t.Tally.completions += n
	return n, nil
}

// retire frees the slots that a completion frees.
func (t *Twin) retire(q *QP, c *uverbs.Completion) {
	if c.Op().IsRecv() {
		*t.recvQueue(q).posted--
		return
	}
	i := slices.IndexFunc(q.sends, func(s sent) bool { return s.id == c.ID() })
	if t.Unordered {
		q.sends = slices.Delete(q.sends, i, i+1)
	} else {
		q.sends = q.sends[i+1:]
	}
}

func (t *Twin) poll(q *CQ) error {
	if _, err := t.take(q, t.Between(1, 4*t.Sizes.Batch)); err != nil {
		return err
	}
	return t.cards.CompareCQ(q, false)
}

// Drain polls until the CQ is empty.
func (t *Twin) Drain(q *CQ) error {
	for {
		if n, err := t.take(q, t.Sizes.Batch); err != nil {
			return err
		} else if n == 0 {
			return t.cards.CompareCQ(q, false)
		}
	}
}

// arm asks for an event and raises it, so that the next request has another sequence number.
func (t *Twin) arm(q *CQ) error {
	if err := t.Drain(q); err != nil {
		return err
	}
	if t.ArmsSolicited && t.OneIn(2) {
		over, cancel := context.WithCancel(context.Background())
		cancel()
		if _, err := q.Ours.WaitSolicited(over, make([]uverbs.Completion, 1)); !errors.Is(err, context.Canceled) {
			return errors.Join(errors.New("a wait on an empty CQ was not cancelled"), err)
		}
		if err := errors.Join(q.Theirs.Arm(true), t.cards.CompareCQ(q, true)); err != nil {
			return err
		}
	}
	ready := q.Ours.Ready()
	if err := errors.Join(q.Theirs.Arm(false), t.cards.CompareCQ(q, true)); err != nil {
		return err
	}
	require.NoError(t.TB, t.Contexts.Theirs.Notify(q.Objects.Theirs))
	require.NoError(t.TB, q.Theirs.TakeEvent())
	require.NoError(t.TB, t.Contexts.Ours.Notify(q.Objects.Ours))
	select {
	case <-ready:
	case <-time.After(time.Minute):
		return errors.New("an event did not make our CQ ready")
	}
	t.Tally.Note(armedCQ)
	return nil
}

// Resize changes a CQ's depth while completions wait.
func (t *Twin) Resize(q *CQ, depth int) error {
	if err := errors.Join(q.Theirs.Resize(depth), q.Ours.Resize(depth)); err != nil {
		return err
	}
	t.Tally.Note(ResizedCQ)
	return errors.Join(t.Drain(q), t.comparePayloads())
}
