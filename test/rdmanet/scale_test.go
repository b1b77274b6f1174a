//go:build integration && linux

package rdmanet

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
)

// usage is what the process holds.
type usage struct{ goKiB, pinnedKiB, threads, descriptors float64 }

func measure(t *testing.T) usage {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	count := func(dir string) float64 { return float64(len(rig.Must(os.ReadDir(dir))(t))) }
	return usage{float64(m.HeapAlloc+m.StackInuse) / 1024, float64(guest.PinnedKiB(t)), count("/proc/self/task"),
		count("/proc/self/fd")}
}

func cpuTime(t *testing.T) time.Duration {
	var r syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &r))
	return time.Duration(r.Utime.Nano() + r.Stime.Nano())
}

// echoNumbers keeps a reader blocked on each connection.
func echoNumbers(l net.Listener, done *sync.WaitGroup) {
	for {
		c, err := l.Accept()
		if err != nil {
			return
		}
		done.Go(func() {
			defer c.Close()
			_, _ = io.CopyBuffer(struct{ io.Writer }{c}, struct{ io.Reader }{c}, make([]byte, 8))
		})
	}
}

// askAll has every connection in use at once, each with a number of its own.
func askAll(t *testing.T, conns []*rdmanet.Conn) {
	for i, c := range conns {
		require.NoError(t, binary.Write(c, binary.BigEndian, uint64(i)))
	}
	for i, c := range conns {
		var got uint64
		require.NoError(t, binary.Read(c, binary.BigEndian, &got))
		require.EqualValues(t, i, got)
	}
}

// atOnce calls f for each number below n, each in a goroutine of its own.
func atOnce(t *testing.T, n int, f func(i int) error) {
	errs := make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { errs[i] = f(i) })
	}
	calls.Wait()
	require.NoError(t, errors.Join(errs...))
}

// Both ends of every connection are in this process.
func TestManyConnections(t *testing.T) {
	counts := []int{100, 1000}
	if testing.Short() {
		counts = []int{20, 100}
	}
	guest.CheckLeaks(t)
	dialer := rdmanet.Dialer{Options: rdmanet.Options{KeepAlive: time.Hour, Linger: time.Hour}}
	l := listen(t, rdmanet.ListenConfig{Options: dialer.Options, Backlog: counts[1]})
	var servers sync.WaitGroup
	servers.Go(func() { echoNumbers(l, &servers) })

	base := measure(t)
	var conns []*rdmanet.Conn
	var each, total []usage
	for _, count := range counts {
		for len(conns) < count {
			wave := make([]*rdmanet.Conn, counts[0])
			atOnce(t, len(wave), func(i int) (err error) {
				wave[i], err = dialer.DialRDMA(t.Context(), "rdma", l.Addr().String())
				return err
			})
			conns = append(conns, wave...)
		}
		askAll(t, conns)
		u, ends := measure(t), float64(2*count)
		total = append(total, u)
		each = append(each, usage{goKiB: (u.goKiB - base.goKiB) / ends,
			pinnedKiB: (u.pinnedKiB - base.pinnedKiB) / ends})
		t.Logf("%d connections: each end %.0f KiB of Go memory, %.0f KiB of it pinned; %.0f threads and %.0f "+
			"descriptors in all",
			count, each[len(each)-1].goKiB, each[len(each)-1].pinnedKiB, u.threads, u.descriptors)
	}
	assert.InEpsilon(t, each[0].goKiB, each[1].goKiB, 0.05)
	assert.Less(t, each[1].goKiB, 300.0)
	assert.Equal(t, each[0].pinnedKiB, each[1].pinnedKiB)
	assert.Equal(t, total[0].descriptors, total[1].descriptors)
	assert.Less(t, total[1].threads, total[0].threads+10)

	guest.Await(t, "a second in which idle connections use no CPU", func() bool {
		before := cpuTime(t)
		time.Sleep(time.Second)
		return cpuTime(t)-before < 10*time.Millisecond
	})
	atOnce(t, len(conns), func(i int) error { return conns[i].Close() })
	require.NoError(t, l.Close())
	servers.Wait()
	// Close frees a link in the background when many wait. On a busy host that outlasts the check for leaks.
	for pinned := guest.PinnedKiB(t); float64(pinned) > base.pinnedKiB; pinned = guest.PinnedKiB(t) {
		guest.Await(t, "another link to be freed", func() bool { return guest.PinnedKiB(t) < pinned })
	}
	closed := measure(t).threads
	t.Logf("%.0f threads after closing", closed)
	assert.Less(t, closed, total[0].threads+20)
}

func TestConnectFlood(t *testing.T) {
	guest.CheckLeaks(t)
	const backlog, flood = 8, 200
	dialer := rdmanet.Dialer{Options: rdmanet.Options{ReadBuffer: 4096, WriteBuffer: 4096}, Timeout: guest.Patience}
	l := listen(t, rdmanet.ListenConfig{Backlog: backlog})
	conns, errs := make([]*rdmanet.Conn, flood), make([]error, flood)
	threads := measure(t).threads
	var dials sync.WaitGroup
	for i := range flood {
		dials.Go(func() { conns[i], errs[i] = dialer.DialRDMA(t.Context(), "rdma", l.Addr().String()) })
	}
	dials.Wait()
	assert.Less(t, measure(t).threads, threads+20)

	admitted := map[string]net.Conn{}
	for i, err := range errs {
		if !errors.Is(err, syscall.ECONNREFUSED) {
			require.NoError(t, err)
			defer conns[i].Close()
			admitted[conns[i].LocalAddr().String()] = conns[i]
		}
	}
	require.Len(t, admitted, backlog)
	for range backlog {
		server := accept(t, l)
		exchange(t, admitted[server.RemoteAddr().String()], server)
	}
	exchange(t, dial(t, l.Addr().String(), rdmanet.Options{}), accept(t, l))
}
