//go:build integration

package mrcache_test

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/internal/allocs"
	"github.com/goverbs/goverbs/mrcache"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/uverbs"
)

// hitSize is one page: the cheapest thing to register, so the hardest to beat.
var hitSize = os.Getpagesize()

type hitKind struct {
	name        string
	mapped      bool
	policy      mrcache.MappingPolicy
	systemCalls float64
}

var hitKinds = []hitKind{
	{"GoHeap", false, mrcache.Watched, 0},
	{"Manual", true, mrcache.Manual, 0},
	{"WatchedOrdered", true, mrcache.WatchedOrdered, 0},
	{"Watched", true, mrcache.Watched, 1},
}

// prepare returns a cache and a buffer that is in it.
func (h hitKind) prepare(tb testing.TB, pd *uverbs.PD) (*mrcache.Cache, []byte) {
	tb.Helper()
	buf := make([]byte, hitSize)
	if h.mapped {
		buf = mapping(tb, hitSize)
	}
	c := newCache(tb, pd, mrcache.Config{Mappings: h.policy})
	hit(tb, c, buf, 1)
	return c, buf
}

// hit does what a sender would, n times.
func hit(tb testing.TB, c *mrcache.Cache, buf []byte, n int) {
	for range n {
		region, err := c.Acquire(buf, uverbs.AccessLocalWrite)
		if err != nil || region.Local().Len() != len(buf) {
			tb.Fatal("acquire:", err)
		}
		region.Release()
	}
}

// countSystemCalls has the kernel count the system calls of the thread that runs f.
func countSystemCalls(tb testing.TB, f func()) uint64 {
	tb.Helper()
	guest.Require(tb)
	tracing := tb.TempDir()
	require.NoError(tb, unix.Mount("tracefs", tracing, "tracefs", 0, ""))
	text, err := os.ReadFile(tracing + "/events/raw_syscalls/sys_enter/id")
	require.NoError(tb, unix.Unmount(tracing, 0))
	require.NoError(tb, err)
	id, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	require.NoError(tb, err)

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	fd, err := unix.PerfEventOpen(&unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Config: id}, 0, -1, -1,
		unix.PERF_FLAG_FD_CLOEXEC)
	require.NoError(tb, err)
	defer unix.Close(fd)
	f()
	var count [8]byte
	_, err = unix.Read(fd, count[:])
	require.NoError(tb, err)
	return binary.NativeEndian.Uint64(count[:])
}

// interleave runs each job b.N times, in turns, and returns the mean nanoseconds of a run of each.
func interleave(b *testing.B, jobs ...func()) []float64 {
	total := make([]float64, len(jobs))
	for b.Loop() {
		for i, job := range jobs {
			start := time.Now()
			job()
			total[i] += float64(time.Since(start))
		}
	}
	for i := range total {
		total[i] /= float64(b.N)
	}
	return total
}

// BenchmarkHit sets acquire plus release against register plus deregister.
func BenchmarkHit(b *testing.B) {
	const hits, registrations = 2000, 20
	for _, h := range hitKinds {
		b.Run(h.name, func(b *testing.B) {
			_, pd := openPD(b)
			c, buf := h.prepare(b, pd)
			ns := interleave(b, func() { hit(b, c, buf, hits) }, func() {
				for range registrations {
					mr, err := pd.Register(buf, uverbs.AccessLocalWrite)
					if err != nil || mr.Close() != nil {
						b.Fatal("register and deregister:", err)
					}
				}
			})
			hitNS, registerNS := ns[0]/hits, ns[1]/registrations
			b.ReportMetric(hitNS, "ns/op")
			b.ReportMetric(registerNS, "ns/register")
			b.ReportMetric(registerNS/hitNS, "times-cheaper")
			b.ReportMetric(float64(allocs.Count(hits, func() { hit(b, c, buf, 1) }))/hits, "allocs/hit")
			b.ReportMetric(float64(countSystemCalls(b, func() { hit(b, c, buf, hits) }))/hits, "syscalls/hit")
		})
	}
}

// BenchmarkHitAmongMany sets a cache of 100,000 entries against one of 1,000.
// Both are hit in random order, all over, which is the worst for the CPU's caches.
func BenchmarkHitAmongMany(b *testing.B) {
	const few, many, size = 1000, 100000, 64
	_, pd := openPD(b)
	sweep := func(entries int) func() {
		c := newCache(b, pd, mrcache.Config{MaxEntries: entries, MaxBytes: int64(entries * hitSize)})
		arena, order := make([]byte, entries*size), rand.New(rand.NewPCG(1, 1)).Perm(entries)
		for i := range entries {
			hit(b, c, arena[i*size:][:size], 1)
		}
		b.Cleanup(func() { require.EqualValues(b, entries, c.Stats().Misses) })
		return func() {
			for range many / entries {
				for _, i := range order {
					hit(b, c, arena[i*size:][:size], 1)
				}
			}
		}
	}
	ns := interleave(b, sweep(few), sweep(many))
	b.ReportMetric(ns[1]/many, "ns/op")
	b.ReportMetric(ns[0]/many, "ns/op-among-1000")
	b.ReportMetric(ns[1]/ns[0], "times-slower")
}
