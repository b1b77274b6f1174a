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
	entries []driver.Completion // empty whenever none is left; one that was extracted is an OpMarker
	taken   int
	holes   int // extracted entries from taken on

	// An index lets each of many QPs be closed without a search through the completions of all.
	byQP    map[uint32][]int
	indexed int
}

func (b *backlog) len() int { return len(b.entries) - b.taken - b.holes }

func (b *backlog) take(cs []driver.Completion) (n int) {
	for ; n < len(cs) && b.taken < len(b.entries); b.taken++ {
		if cs[n] = b.entries[b.taken]; cs[n].Op == driver.OpMarker {
			b.holes--
		} else {
			n++
		}
	}
	b.compact()
	return n
}

// compact drops the entries that have gone, once they are half of all.
func (b *backlog) compact() {
	if left := b.len(); left > 0 && left > len(b.entries)/2 || len(b.entries) == 0 {
		return
	}
	kept := b.entries[:0]
	for _, c := range b.entries[b.taken:] {
		if c.Op != driver.OpMarker {
			kept = append(kept, c)
		}
	}
	*b = backlog{entries: kept}
}

// extract removes the completions of a QP and returns them.
func (b *backlog) extract(qp uint32) (found []Completion) {
	if b.byQP == nil {
		b.byQP = map[uint32][]int{}
	}
	for ; b.indexed < len(b.entries); b.indexed++ {
		number := b.entries[b.indexed].QP
		b.byQP[number] = append(b.byQP[number], b.indexed)
	}
	for _, i := range b.byQP[qp] {
		if i >= b.taken {
			found = append(found, Completion{b.entries[i]})
			b.entries[i].Op = driver.OpMarker
			b.holes++
		}
	}
	delete(b.byQP, qp)
	b.compact()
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
