package uverbstest_test

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
	"github.com/goverbs/goverbs/uverbstest"
)

const (
	slots    = 64
	wordSize = 8
)

// An end is a QP with memory of one word for each slot.
type end struct {
	tb     testing.TB
	pd     *uverbs.PD
	cq     *uverbs.CQ
	qp     *uverbs.QP
	memory *uverbs.MR
	dest   uverbs.Dest
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		require.NoError(tb, err)
		return value
	}
}

func newEnd(tb testing.TB, dev *uverbs.Device) *end {
	cfg, access := uverbs.QPConfig{Type: uverbs.SRD}, uverbs.AccessRemoteWrite|uverbs.AccessRemoteRead
	if dev.Features().Has(uverbs.FeatureRC) {
		cfg.Type, access = uverbs.RC, access|uverbs.AccessRemoteAtomic
	}
	e := &end{tb: tb, pd: must(dev.AllocPD())(tb), cq: must(dev.CreateCQ(uverbs.CQConfig{}))(tb)}
	cfg.SendCQ = e.cq
	e.qp, e.memory = must(e.pd.CreateQP(cfg))(tb), must(e.pd.Alloc(slots*wordSize, access))(tb)
	return e
}

func connect(tb testing.TB, a, b *uverbs.Device) (x, y *end) {
	x, y = newEnd(tb, a), newEnd(tb, b)
	for own, peer := range map[*end]uverbs.Endpoint{x: must(y.qp.Endpoint())(tb), y: must(x.qp.Endpoint())(tb)} {
		if peer.Type == uverbs.RC {
			require.NoError(tb, own.qp.Connect(peer, uverbs.ConnectOptions{}))
			continue
		}
		own.dest = peer.Dest(must(own.pd.CreateAH(peer.Path()))(tb))
		require.NoError(tb, own.qp.Activate())
	}
	return x, y
}

// inBubble runs f on a fake clock, with a connected pair.
func inBubble(t *testing.T, cfg uverbstest.Config, f func(t *testing.T, fabric *uverbstest.Fabric, x, y *end)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		fabric := uverbstest.New(t, cfg)
		a, b := fabric.Pair()
		x, y := connect(t, a, b)
		f(t, fabric, x, y)
	})
}

func (e *end) slot(i int) uverbs.Local { return e.memory.Section(i*wordSize, wordSize) }
func (e *end) word(i int) uint64       { return binary.NativeEndian.Uint64(e.slot(i).Bytes()) }
func (e *end) set(i int, value uint64) { binary.NativeEndian.PutUint64(e.slot(i).Bytes(), value) }

func (e *end) post(build func(uverbs.Batch)) {
	e.tb.Helper()
	b := e.qp.Begin()
	if e.dest.AH != nil {
		b.To(e.dest)
	}
	build(b)
	require.NoError(e.tb, b.Commit())
}

// write copies a slot to the peer's slot of the same number.
func (e *end) write(peer *end, i int) {
	e.post(func(b uverbs.Batch) { b.Write(uint64(i), peer.slot(i).Remote(), 0, e.slot(i)) })
}

func (e *end) next() *uverbs.Completion {
	e.tb.Helper()
	var cs [1]uverbs.Completion
	must(e.cq.Wait(e.tb.Context(), cs[:]))(e.tb)
	return &cs[0]
}

// A recorder is a test that notes its failures, and whose end can be brought about.
type recorder struct {
	testing.TB
	log      []string
	failed   bool
	cleanups []func()
}

func (r *recorder) Logf(format string, args ...any) {
	r.log = append(r.log, fmt.Sprintf(format, args...))
}
func (r *recorder) Cleanup(f func()) { r.cleanups = append(r.cleanups, f) }
func (r *recorder) Failed() bool     { return r.failed }

func (r *recorder) Errorf(format string, args ...any) {
	r.Logf(format, args...)
	r.failed = true
}

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

// record runs f as a test of its own, and returns what that has printed.
func record(t *testing.T, f func(testing.TB)) string {
	r := &recorder{TB: t}
	var wg sync.WaitGroup
	wg.Go(func() { f(r) })
	wg.Wait()
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	return strings.Join(r.log, "\n")
}
