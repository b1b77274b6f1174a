//go:build integration

package soak

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
)

// A cost is what one QP among many takes.
type cost struct {
	heap, mapped            float64 // bytes
	setUp, message, tearing time.Duration
}

// measure makes count QPs on one CQ, connects them in pairs, sends a checked
// message from each and closes them.
func measure(tb testing.TB, count int) cost {
	dev, err := uverbs.Open("")
	require.NoError(tb, err)
	defer dev.Close()
	e, err := newEnd(dev, uverbs.RC)
	require.NoError(tb, err)
	qps := make([]*uverbs.QP, count)
	each := func(f func(i int)) time.Duration {
		start := time.Now()
		for i := range qps {
			f(i)
		}
		return time.Since(start) / time.Duration(count)
	}

	var c cost
	heap, mapped := liveHeap(), deviceMappings(tb)
	c.setUp = each(func(i int) {
		qps[i], err = e.pd.CreateQP(uverbs.QPConfig{SendCQ: e.cq, SendDepth: 4, RecvDepth: 4})
		require.NoError(tb, err)
		if i%2 == 1 {
			require.NoError(tb, connect(qps[i-1], qps[i]))
		}
	})
	c.heap, c.mapped = float64(liveHeap()-heap)/float64(count), float64(deviceMappings(tb)-mapped)/float64(count)
	c.message = each(func(i int) {
		require.NoError(tb, qps[i^1].PostRecv(uint64(i), e.mr.Local()))
		b := qps[i].Begin()
		b.SendInline(0, uverbs.Unsignaled, []byte(strconv.Itoa(i)))
		require.NoError(tb, b.Commit())
		done, err := e.cq.Next(tb.Context())
		require.NoError(tb, err)
		require.Equal(tb, qps[i^1].Number(), done.QP())
		require.Equal(tb, strconv.Itoa(i), string(done.Payload(e.buf)))
	})
	c.tearing = each(func(i int) { require.NoError(tb, qps[i].Close()) })
	return c
}

// deviceMappings returns the bytes that are mapped from the device.
func deviceMappings(tb testing.TB) (total uint64) {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(tb, err)
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, "/dev/infiniband/") {
			var start, end uint64
			_, err := fmt.Sscanf(line, "%x-%x", &start, &end)
			require.NoError(tb, err)
			total += end - start
		}
	}
	return total
}

func requireFlatMemory(tb testing.TB, few, many cost) {
	require.Positive(tb, few.mapped)
	require.LessOrEqual(tb, many.mapped, few.mapped)
	require.Less(tb, many.heap, 1.25*few.heap)
}

func TestMemoryForEachQPIsFlat(t *testing.T) { requireFlatMemory(t, measure(t, 100), measure(t, 1000)) }

// BenchmarkScale gives the cost of one QP. Its ratio is the time at that count
// divided by the time at 100, measured just before and after.
func BenchmarkScale(b *testing.B) {
	total := func(c cost) float64 { return float64(c.setUp + c.message + c.tearing) }
	measure(b, 100) // warms the emulator's translations
	for _, count := range []int{100, 1000, 10000} {
		b.Run(fmt.Sprintf("qps=%d", count), func(b *testing.B) {
			before, c, after := measure(b, 100), measure(b, count), measure(b, 100)
			requireFlatMemory(b, before, c)
			b.ReportMetric(total(c), "ns/op")
			b.ReportMetric(2*total(c)/(total(before)+total(after)), "ratio")
			b.ReportMetric(float64(c.setUp), "setup-ns/QP")
			b.ReportMetric(float64(c.message), "message-ns/QP")
			b.ReportMetric(float64(c.tearing), "close-ns/QP")
			b.ReportMetric(c.heap, "heap-B/QP")
			b.ReportMetric(c.mapped, "ring-B/QP")
		})
	}
}
