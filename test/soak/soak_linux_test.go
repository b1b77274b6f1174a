//go:build integration

package soak

import (
	"context"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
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
	inject func(t *testing.T, r *round)
}

// The flap comes first, so that the shortest soak also shows the recovery from it.
var faults = []fault{
	{"link flap", func(t *testing.T, r *round) {
		excuse(r.workers...)
		up := guest.LinkDown(t, guest.B)
		guest.Await(t, "the stream to fail", r.workers[0].ended.Load)
		up()
		r.renew = true
	}},
	{"blackout", func(t *testing.T, r *round) {
		before := dropped(t)
		// A busy host can prolong it until the stream rightly runs out of retries.
		overrun := time.AfterFunc(2*time.Second, func() { r.lenient.Store(true) })
		impair(t, "loss 100%", guest.A)
		time.Sleep(300 * time.Millisecond)
		impair(t, unimpaired, guest.A)
		overrun.Stop()
		require.NotEqual(t, before, dropped(t), "the traffic bypasses the link")
		r.awaitProgress(t)
	}},
	{"killed peer", func(t *testing.T, r *round) {
		excuse(r.workers[0])
		r.peer.Kill()
		guest.Await(t, "the stream to fail", r.workers[0].ended.Load)
		r.awaitProgress(t)
	}},
}

var impairments = []string{"loss 1%", "loss 0.5% delay 1ms 1ms reorder 10%", "duplicate 1% loss 0.5%"}

const unimpaired = "loss 0% reorder 0%"

// impair changes netem in place. While one queueing discipline replaces another
// the interface refuses packets, and rxe fails the QP of a refused packet.
func impair(t *testing.T, impairment string, ends ...guest.End) {
	for _, end := range ends {
		guest.Run(t, "tc", strings.Fields("qdisc change dev "+end.Link+" root netem "+impairment)...)
	}
}

var droppedCount = regexp.MustCompile(`dropped \d+`)

func dropped(t *testing.T) string {
	return droppedCount.FindString(guest.Run(t, "tc", "-s", "qdisc", "show", "dev", guest.A.Link))
}

// A worker repeats one kind of checked exchange.
type worker struct {
	name      string
	start     func(*round, *rand.Rand) (exchange func(context.Context) (bytes int, err error), err error)
	exchanges atomic.Int64
	ended     atomic.Bool
	excused   atomic.Bool // it may fail, though not with corrupt data
}

func excuse(workers ...*worker) {
	for _, w := range workers {
		w.excused.Store(true)
	}
}

// A round is one life of device b and the peer process. Device a lasts through
// all of them, as a server's would, so that closing it hides no leak.
type round struct {
	a, b    *uverbs.Device
	peer    *guest.Process
	workers []*worker
	renew   bool
	// lenient is set while rxe may give up requests, as on reordered packets.
	// That must show as an error, and the worker starts again.
	lenient atomic.Bool

	mu      sync.Mutex
	closers []io.Closer // closed while the workers run
	onA     []io.Closer // closed after them, the last first
}

func TestSoak(t *testing.T) {
	if (guest.Child{}).Is(t) {
		echo(t)
		return
	}
	guest.CheckLeaks(t)
	guest.Netem(t, unimpaired)
	a := open(t, guest.A)
	t.Cleanup(func() { require.NoError(t, a.Close()) })
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	var moved atomic.Int64
	var settled uint64
	rounds := 0
	for start := time.Now(); rounds < len(faults) || time.Since(start) < *duration; rounds++ {
		runRound(t, a, rounds, &moved)
		require.False(t, t.Failed(), "round %d, seed %d", rounds, *seed)
		if rounds == 0 {
			guest.CheckLeaks(t) // again, with the device open
			settled = liveHeap()
		}
	}
	require.Less(t, liveHeap(), settled+256<<10, "the heap grew from round to round")
	t.Logf("%d rounds, %d MiB checked", rounds, moved.Load()>>20)
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties pools
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func runRound(t *testing.T, a *uverbs.Device, number int, moved *atomic.Int64) {
	random, f := rand.New(rand.NewPCG(*seed, uint64(number))), faults[number%len(faults)]
	hang := time.AfterFunc(4*guest.Patience, func() {
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 2)
		panic("round hangs: " + f.name)
	})
	defer hang.Stop()

	r := &round{peer: guest.Child{}.Start(t).AwaitCM(echoPort), workers: []*worker{
		{name: "stream", start: startStream}, {name: "one-sided", start: startOneSided},
		{name: "messages", start: startMessages}, {name: "datagrams", start: startDatagrams},
		{name: "garbage", start: startGarbage},
	}}
	r.a, r.b = a, open(t, guest.B)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer func() {
		excuse(r.workers...)
		stop()
		r.close(t) // under the workers' feet
		running.Wait()
		for _, c := range slices.Backward(r.onA) {
			require.NoError(t, c.Close())
		}
		if r.renew {
			guest.Renew(t, guest.B)
		}
	}()
	for _, w := range r.workers {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		running.Go(func() { r.work(ctx, t, w, own, moved) })
	}
	r.awaitProgress(t)
	impairment := impairments[random.IntN(len(impairments))]
	t.Logf("round %d: %s, then a %s", number, impairment, f.name)
	r.lenient.Store(strings.Contains(impairment, "reorder"))
	impair(t, impairment, guest.A, guest.B)
	time.Sleep(min(*duration/50, 5*time.Second))
	r.awaitProgress(t)
	impair(t, unimpaired, guest.A, guest.B)
	if r.lenient.Load() {
		r.awaitProgress(t) // no worker is in the middle of a new start
		r.lenient.Store(false)
	}
	f.inject(t, r)
}

func open(t *testing.T, end guest.End) *uverbs.Device {
	dev, err := uverbs.Open(end.Device)
	require.NoError(t, err)
	return dev
}

func (r *round) work(ctx context.Context, t *testing.T, w *worker, random *rand.Rand, moved *atomic.Int64) {
	defer w.ended.Store(true)
	for {
		switch err := r.repeat(ctx, w, random, moved); {
		case !isCorruption(err) && w.excused.Load():
			return
		case !isCorruption(err) && r.lenient.Load():
			t.Logf("%s starts again after: %v", w.name, err)
			time.Sleep(100 * time.Millisecond)
		default:
			t.Errorf("%s: %v", w.name, err)
			return
		}
	}
}

func (r *round) repeat(ctx context.Context, w *worker, random *rand.Rand, moved *atomic.Int64) error {
	exchange, err := w.start(r, random)
	for err == nil && ctx.Err() == nil {
		var bytes int
		if bytes, err = exchange(ctx); err == nil {
			moved.Add(int64(bytes))
			w.exchanges.Add(1)
		}
	}
	return err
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

func (r *round) madeOnA(objects ...io.Closer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onA = append(r.onA, objects...)
}

func (r *round) close(t *testing.T) {
	r.peer.Kill()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.closers {
		_ = c.Close() // a broken stream may report what it could not deliver
	}
	require.NoError(t, r.b.Close())
}

const echoPort = 7100

var echoAddress = net.JoinHostPort(guest.B.IPv4.String(), "7100")

// echo is the peer process.
func echo(t *testing.T) {
	listener, err := rdmanet.Listen("rdma", echoAddress)
	require.NoError(t, err)
	for { // until it is killed
		conn, err := listener.Accept()
		require.NoError(t, err)
		go func() { _, _ = io.Copy(conn, conn) }()
	}
}
