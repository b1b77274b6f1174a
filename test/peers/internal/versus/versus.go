// Package versus times our library beside others on a machine that is not quiet.
//
// Every round of a benchmark takes one short sample of each side, in shuffled
// order. The ratio is formed within each round, so a slow spell hits both of
// its terms, and the median over the rounds ignores those that were interrupted.
package versus

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"
)

// A Side is one way to do the work.
type Side struct {
	// Name starts the units of this side's metrics.
	Name string

	// Run does n operations and is timed. What Run(0) takes, such as
	// reading the clock and entering C, is subtracted.
	Run func(n int)

	// Before and After surround each Run and are not timed. They may be nil.
	Before, After func(n int)

	// If these are set, Run is followed by Pause, which is not timed, and by Resume, which is.
	Pause, Resume func(n int)
}

// A Match is one benchmark.
type Match struct {
	// Ops is the number of operations in a sample.
	Ops int

	// WarmUp is the number of rounds that do not count.
	WarmUp int

	// Prime runs a side once more before each of its samples, so that the
	// sample finds the caches as the side itself leaves them.
	Prime bool

	Ours Side

	// Baselines are the ways of the C library. The fastest one counts.
	Baselines []Side

	// Others are reported each with a ratio of its own.
	Others []Side
}

// Run takes one round for each iteration of b. It reports our median as ns/op,
// our allocations, each other side's median as NAME-ns/op, and our time divided
// by the fastest baseline's as ratio, which it also returns.
func (m Match) Run(b *testing.B) float64 {
	ours := &series{Side: m.Ours}
	baselines, others := newSeries(m.Baselines), newSeries(m.Others)
	all := slices.Concat([]*series{ours}, baselines, others)
	for range m.WarmUp {
		for _, s := range all {
			s.Once(m.Ops)
		}
	}
	for b.Loop() {
		for _, i := range rand.Perm(len(all)) {
			if m.Prime {
				all[i].Once(m.Ops)
			}
			all[i].sample(m.Ops)
		}
	}

	b.ReportMetric(median(ours.costs(m.Ops)), "ns/op")
	allocations, bytes := ours.Allocations(m.Ops)
	b.ReportAllocs()
	b.ReportMetric(allocations, "allocs/op")
	b.ReportMetric(bytes, "B/op")
	for _, s := range all[1:] {
		b.ReportMetric(median(s.costs(m.Ops)), s.Name+"-ns/op")
	}
	worst := 0.0
	for _, s := range baselines {
		worst = max(worst, ratio(ours.costs(m.Ops), s.costs(m.Ops)))
	}
	b.ReportMetric(worst, "ratio")
	for _, s := range others {
		b.ReportMetric(ratio(ours.costs(m.Ops), s.costs(m.Ops)), "vs-"+s.Name)
	}
	return worst
}

// A series holds a side's samples, in nanoseconds.
type series struct {
	Side
	full, empty []float64
}

func newSeries(sides []Side) []*series {
	all := make([]*series, len(sides))
	for i, s := range sides {
		all[i] = &series{Side: s}
	}
	return all
}

// Once does n operations without timing them.
func (s Side) Once(n int) { s.around(n, func() { s.whole(n) }) }

func (s Side) whole(n int) {
	if s.Run(n); s.Resume != nil {
		s.Pause(n)
		s.Resume(n)
	}
}

func (s Side) around(n int, measure func()) {
	if s.Before != nil {
		s.Before(n)
	}
	measure()
	if s.After != nil {
		s.After(n)
	}
}

func (s *series) time(n int) float64 {
	var elapsed time.Duration
	s.around(n, func() {
		start := time.Now()
		s.Run(n)
		if elapsed = time.Since(start); s.Resume != nil {
			s.Pause(n)
			start = time.Now()
			s.Resume(n)
			elapsed += time.Since(start)
		}
	})
	return float64(elapsed)
}

func (s *series) sample(ops int) {
	s.full = append(s.full, s.time(ops))
	s.empty = append(s.empty, s.time(0))
}

// costs returns the time of one operation in each round.
func (s *series) costs(ops int) []float64 {
	overhead := median(s.empty)
	costs := make([]float64, len(s.full))
	for i, t := range s.full {
		costs[i] = (t - overhead) / float64(ops)
	}
	return costs
}

// Allocations returns those of one operation. The counters are the whole
// process's, so the least of several samples is taken.
func (s Side) Allocations(ops int) (count, bytes float64) {
	const samples = 3
	count, bytes = math.Inf(1), math.Inf(1)
	var before, after runtime.MemStats
	for range samples {
		s.around(ops, func() {
			runtime.ReadMemStats(&before)
			s.whole(ops)
			runtime.ReadMemStats(&after)
		})
		// Rounded up, so that a single allocation in a sample shows.
		count = min(count, math.Ceil(float64(after.Mallocs-before.Mallocs)/float64(ops)))
		bytes = min(bytes, math.Ceil(float64(after.TotalAlloc-before.TotalAlloc)/float64(ops)))
	}
	return count, bytes
}

func ratio(ours, theirs []float64) float64 {
	ratios := make([]float64, len(ours))
	for i := range ours {
		ratios[i] = ours[i] / theirs[i]
	}
	return median(ratios)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
