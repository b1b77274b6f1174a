package mrcache

import (
	"os"
	"slices"
	"sort"
	"unsafe"
)

// span is the addresses from start up to, but not including, end.
type span struct{ start, end uintptr }

// spanOf returns where buf lies. The answer lasts only if buf is not on a
// goroutine's stack, so callers must let it escape.
func spanOf(buf []byte) span {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(buf)))
	return span{start, start + uintptr(len(buf))}
}

func (s span) len() uintptr         { return s.end - s.start }
func (s span) covers(t span) bool   { return s.start <= t.start && t.end <= s.end }
func (s span) overlaps(t span) bool { return s.start < t.end && t.start < s.end }
func (s span) intersect(t span) span {
	return span{max(s.start, t.start), min(s.end, t.end)}
}

// pages widens s to whole pages.
func (s span) pages() span {
	mask := uintptr(os.Getpagesize() - 1)
	return span{s.start &^ mask, (s.end + mask) &^ mask}
}

// spanSet is a set of addresses: sorted spans that neither overlap nor touch.
type spanSet []span

// within returns the bounds of the members that overlap s.
func (set spanSet) within(s span) (from, to int) {
	from = sort.Search(len(set), func(i int) bool { return set[i].end > s.start })
	to = sort.Search(len(set), func(i int) bool { return set[i].start >= s.end })
	return from, to
}

func (set spanSet) overlapping(s span) []span {
	from, to := set.within(s)
	return set[from:to]
}

func (set *spanSet) add(s span) {
	from, to := set.within(span{max(s.start, 1) - 1, s.end + 1})
	if from < to {
		s = span{min(s.start, (*set)[from].start), max(s.end, (*set)[to-1].end)}
	}
	*set = slices.Replace(*set, from, to, s)
}

func (set *spanSet) remove(s span) {
	from, to := set.within(s)
	if from >= to {
		return
	}
	rest := make([]span, 0, 2)
	if first := (*set)[from]; first.start < s.start {
		rest = append(rest, span{first.start, s.start})
	}
	if last := (*set)[to-1]; last.end > s.end {
		rest = append(rest, span{s.end, last.end})
	}
	*set = slices.Replace(*set, from, to, rest...)
}
