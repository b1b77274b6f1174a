package uverbs

import (
	"cmp"
	"slices"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
)

// A backlog holds completions that left a CQ's ring before anybody polled them.
// It is how the completions of one QP are taken out of a shared CQ, in the same
// way on every device.
type backlog struct {
	entries []driver.Completion // empty whenever all were taken
	taken   int
}

func (b *backlog) len() int { return len(b.entries) - b.taken }

func (b *backlog) take(cs []driver.Completion) int {
	n := copy(cs, b.entries[b.taken:])
	if b.taken += n; b.len() == 0 {
		b.entries, b.taken = b.entries[:0], 0
	}
	return n
}

// extract removes the completions of a QP and returns them.
func (b *backlog) extract(qp uint32) (found []Completion) {
	kept := b.entries[:0]
	for _, c := range b.entries[b.taken:] {
		if c.QP == qp {
			found = append(found, Completion{c})
		} else {
			kept = append(kept, c)
		}
	}
	b.entries, b.taken = kept, 0
	return found
}

// fetch moves up to n completions from the ring to the backlog, and reports
// whether more may follow. The caller holds the lock.
func (cq *CQ) fetch(n int) (more bool) {
	b := &cq.backlog
	held := len(b.entries)
	b.entries = slices.Grow(b.entries, n)
	got, err := cq.ring.Poll(b.entries[held : held+n])
	b.entries = b.entries[:held+got]
	if err != nil {
		cq.overrun()
	}
	return got == n || err != nil
}

// setAside moves to the backlog all that the ring held when it was called. The
// caller holds the lock.
func (cq *CQ) setAside() {
	const step = 16
	// Each round consumes an entry or more, so a ring that others keep
	// filling cannot hold this up.
	for rounds := cq.Depth() + 1; rounds > 0 && cq.fetch(step); rounds-- {
		continue
	}
	if cq.backlog.len() > 0 {
		cq.wake()
	}
}

// lockCQs locks CQs that the caller keeps open, in one order for everybody. It
// ignores nil and repeats.
func lockCQs(cqs ...*CQ) (unlock func()) {
	cqs = distinctCQs(cqs...)
	tickets := make([]latch.Ticket, len(cqs))
	for i, cq := range cqs {
		tickets[i] = cq.lock.Lock()
	}
	return func() {
		for i, cq := range cqs {
			if tickets[i] != 0 {
				cq.lock.Unlock(tickets[i])
			}
		}
	}
}

func distinctCQs(cqs ...*CQ) []*CQ {
	cqs = slices.DeleteFunc(slices.Clone(cqs), func(cq *CQ) bool { return cq == nil })
	slices.SortFunc(cqs, func(a, b *CQ) int { return cmp.Compare(a.object.cookie, b.object.cookie) })
	return slices.Compact(cqs)
}
