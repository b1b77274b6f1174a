//go:build integration

package soak

import (
	"context"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/uverbs"
)

var (
	duration = flag.Duration("soak.for", 0, "go on for this long, and not only until each fault has had its turn")
	seed     = flag.Uint64("soak.seed", 1, "seed of the traffic and the impairments")
)

// A fault ends a round, or tries to.
type fault struct {
	name   string
	fatal  bool // traffic may fail from then on
	inject func(t *testing.T, r *round)
}

var faults = []fault{
	{"blackout", false, func(t *testing.T, r *round) {
		impair(t, "loss 100%")
		time.Sleep(300 * time.Millisecond)
		impair(t, unimpaired)
		r.awaitProgress(t)
	}},
	{"killed peer", true, func(t *testing.T, r *round) {
		r.peer.Kill()
		guest.Await(t, "the stream to fail", r.workers[0].ended.Load)
	}},
	{"link flap", true, func(t *testing.T, r *round) {
		up := guest.LinkDown(t, guest.B)
		guest.Await(t, "the stream to fail", r.workers[0].ended.Load)
		up()
		r.renew = true
	}},
}

var impairments = []string{"loss 1%", "loss 0.5% delay 1ms 1ms reorder 10%", "duplicate 1% loss 0.5%"}

const unimpaired = "loss 0% reorder 0%"

// impair changes netem in place. While one queueing discipline replaces another
// the interface refuses packets, and rxe fails the QP of a refused packet.
func impair(t *testing.T, impairment string) {
	for _, end := range []guest.End{guest.A, guest.B} {
		guest.Run(t, "tc", strings.Fields("qdisc change dev "+end.Link+" root netem "+impairment)...)
	}
}

// A worker repeats one kind of checked exchange.
type worker struct {
	name      string
	start     func(*round, *rand.Rand) (exchange func(context.Context) (bytes int, err error), err error)
	exchanges atomic.Int64
	ended     atomic.Bool
}

// A round is one life of the devices and the peer process.
type round struct {
	a, b    *uverbs.Device
	peer    *guest.Process
	workers []*worker
	faulted atomic.Bool
	renew   bool

	mu      sync.Mutex
	closers []io.Closer
}

func TestSoak(t *testing.T) {
	if (guest.Child{}).Is(t) {
		echo(t)
		return
	}
	guest.CheckLeaks(t)
	guest.Netem(t, unimpaired)
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	var moved atomic.Int64
	var settled uint64
	rounds := 0
	for start := time.Now(); rounds < len(faults) || time.Since(start) < *duration; rounds++ {
		runRound(t, rounds, &moved)
		require.False(t, t.Failed(), "round %d, seed %d", rounds, *seed)
		if rounds == len(faults)-1 {
			settled = liveHeap()
		}
	}
	require.Less(t, liveHeap(), settled+1<<20, "the heap grew from round to round")
	t.Logf("%d rounds, %d MiB checked", rounds, moved.Load()>>20)
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties pools
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func runRound(t *testing.T, number int, moved *atomic.Int64) {
	random, f := rand.New(rand.NewPCG(*seed, uint64(number))), faults[number%len(faults)]
	hang := time.AfterFunc(4*guest.Patience, func() {
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 2)
		panic("round hangs: " + f.name)
	})
	defer hang.Stop()

	r := &round{peer: guest.Child{}.Start(t).AwaitCM(echoPort), workers: []*worker{
		{name: "stream", start: startStream}, {name: "one-sided", start: startOneSided},
		{name: "messages", start: startMessages}, {name: "datagrams", start: startDatagrams}, {name: "garbage", start: startGarbage},
	}}
	r.a, r.b = open(t, guest.A), open(t, guest.B)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer func() {
		r.faulted.Store(true)
		stop()
		r.close(t) // under the workers' feet
		running.Wait()
		if r.renew {
			guest.Renew(t, guest.B)
		}
	}()
	for _, w := range r.workers {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		running.Go(func() { r.work(ctx, t, w, own, moved) })
	}
	r.awaitProgress(t)
	impair(t, impairments[random.IntN(len(impairments))])
	time.Sleep(min(*duration/50, 5*time.Second))
	r.awaitProgress(t)
	impair(t, unimpaired)
	r.faulted.Store(f.fatal)
	f.inject(t, r)
}

func open(t *testing.T, end guest.End) *uverbs.Device {
	dev, err := uverbs.Open(end.Device)
	require.NoError(t, err)
	return dev
}

func (r *round) work(ctx context.Context, t *testing.T, w *worker, random *rand.Rand, moved *atomic.Int64) {
	defer w.ended.Store(true)
	exchange, err := w.start(r, random)
	for err == nil && ctx.Err() == nil {
		var bytes int
		if bytes, err = exchange(ctx); err == nil {
			moved.Add(int64(bytes))
			w.exchanges.Add(1)
		}
	}
	if isCorruption(err) || !r.faulted.Load() {
		t.Errorf("%s: %v", w.name, err)
	}
}

func (r *round) awaitProgress(t *testing.T) {
	for _, w := range r.workers {
		goal := w.exchanges.Load() + 3
		guest.Await(t, w.name+" to get on", func() bool { return w.exchanges.Load() >= goal || w.ended.Load() })
	}
}

func (r *round) closeLater(c io.Closer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closers = append(r.closers, c)
}

func (r *round) close(t *testing.T) {
	r.peer.Kill()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.closers {
		_ = c.Close() // a broken stream may report what it could not deliver
	}
	require.NoError(t, r.a.Close())
	require.NoError(t, r.b.Close())
}

const echoPort = 7100

var echoAddress = net.JoinHostPort(guest.B.IPv4.String(), "7100")

// echo is the peer process.
func echo(t *testing.T) {
	listener, err := rdmanet.Listen("rdma", echoAddress)
	require.NoError(t, err)
	conn, err := listener.Accept()
	require.NoError(t, err)
	_, _ = io.Copy(conn, conn) // it ends with the round's fault
}
