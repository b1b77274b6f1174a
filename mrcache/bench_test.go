package mrcache

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkHitAmongMany is that of test/mrcache without a device, so that it can
// run outside a guest: emulation hides what a miss in the CPU's caches costs.
func BenchmarkHitAmongMany(b *testing.B) {
	const few, many, size = 1000, 100000, 64
	sweep := func(entries, used int) func() time.Duration {
		c := openCache(b, &fakePD{}, Config{MaxEntries: entries, MaxBytes: int64(entries * page)})
		arena, order := make([]byte, entries*size), rand.New(rand.NewPCG(1, 1)).Perm(entries)
		visit := func(order []int) {
			for _, i := range order {
				r, err := c.Acquire(arena[i*size:][:size], 0)
				if err != nil {
					b.Fatal(err)
				}
				r.Release()
			}
		}
		visit(order)
		b.Cleanup(func() { require.EqualValues(b, entries, c.Stats().Misses) })
		return func() time.Duration {
			start := time.Now()
			for range many / used {
				visit(order[:used])
			}
			return time.Since(start)
		}
	}
	small, large, largeWithFewInUse := sweep(few, few), sweep(many, many), sweep(many, few)
	var base, all, some time.Duration
	for b.Loop() {
		base, all, some = base+small(), all+large(), some+largeWithFewInUse()
	}
	b.ReportMetric(float64(all)/float64(b.N*many), "ns/op")
	b.ReportMetric(float64(base)/float64(b.N*many), "ns/op-among-1000")
	b.ReportMetric(float64(all)/float64(base), "times-slower")
	b.ReportMetric(float64(some)/float64(base), "times-slower-with-1000-in-use")
}
