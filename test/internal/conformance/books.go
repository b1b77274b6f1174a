package conformance

import (
	"fmt"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
)

// books record what became of each request of a storm. An id is an index.
type books struct {
	mu      sync.Mutex
	entries []entry
}

type entry struct {
	op   uverbs.Op
	qp   *uverbs.QP // nil for a receive of the SRQ
	life *life

	voided, ended, succeeded, delivered bool
}

// open comes before the post, since the completion may come before that returns.
func (b *books) open(op uverbs.Op, qp *uverbs.QP, l *life) uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.entries = append(b.entries, entry{op: op, qp: qp, life: l})
	return uint64(len(b.entries) - 1)
}

// void marks requests that were refused or aborted.
func (b *books) void(ids ...uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, id := range ids {
		b.entries[id].voided = true
	}
}

func (b *books) update(id uint64, change func(*entry) (allowed bool)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if id >= uint64(len(b.entries)) {
		return fmt.Errorf("request %d was never made", id)
	}
	if before := b.entries[id]; !change(&b.entries[id]) {
		return fmt.Errorf("that does not fit request %d: %+v", id, before)
	}
	return nil
}

func (b *books) end(c *uverbs.Completion) error {
	err := b.update(c.ID(), func(e *entry) bool {
		fits := !e.ended && e.op == c.Op() && (e.qp == nil || e.qp.Number() == c.QP())
		e.ended, e.succeeded = true, c.Err() == nil
		return fits
	})
	if err != nil {
		return fmt.Errorf("%v: %w", c, err)
	}
	return nil
}

// settle ends a receive of the SRQ.
func (b *books) settle(id uint64) error {
	return b.update(id, func(e *entry) bool {
		fits := !e.ended && e.qp == nil
		e.ended = true
		return fits
	})
}

// deliver notes that the message of a send has arrived.
func (b *books) deliver(id uint64) error {
	return b.update(id, func(e *entry) bool {
		fits := !e.delivered && e.op == uverbs.OpSendImm
		e.delivered = true
		return fits
	})
}

// sharedLeft counts the receives that the SRQ must still hold.
func (b *books) sharedLeft() (n int) {
	for _, e := range b.entries {
		if e.qp == nil && !e.voided && !e.ended {
			n++
		}
	}
	return n
}

// audit requires that nothing void took effect, and that all else ended, unless
// a close or a reset was entitled to discard it.
func (b *books) audit(t *env) {
	var voided, succeeded, failed, discarded int
	for id, e := range b.entries {
		switch {
		case e.voided:
			voided++
			require.False(t, e.ended || e.delivered, "request %d was not posted: %+v", id, e)
		case e.succeeded:
			succeeded++
			require.True(t, e.op != uverbs.OpSendImm || e.delivered ||
				e.life.cutShort.Load(), "message %d was lost: %+v", id, e)
		case e.ended:
			failed++
		default:
			discarded++
			require.True(t, e.life != nil && e.life.cutShort.Load(), "request %d never ended: %+v", id, e)
		}
	}
	t.Logf("%d requests succeeded, %d failed or were left over, %d were discarded and %d not posted", succeeded, failed,
		discarded, voided)
	require.NotContains(t, []int{voided, succeeded, failed, discarded}, 0, "the storm missed an outcome")
}
