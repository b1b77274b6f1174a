//go:build integration

package rxe

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/peers/internal/versus"
	"github.com/goverbs/goverbs/uverbs"
)

const small, large = 64, 64 << 10

// An end runs the timed loops on one of two connected QPs. loops.h says what
// each does.
type end[Peer any] interface {
	stream(n, batch, window int) error
	volley(peer Peer, n int) error
	ping(n int) error
	echo(n int) error
}

// BenchmarkRxe moves data from one device of the guest to the other. Each
// library has a connection of its own, with the same sizes and timers. A sample
// lasts some tenths of a second: each return from C sets Go's monitor thread
// polling for a few milliseconds, which a program that has no C would not pay.
func BenchmarkRxe(b *testing.B) {
	for _, batch := range []int{1, maxBatch} {
		b.Run(fmt.Sprintf("write/batch=%d", batch), func(b *testing.B) {
			compare(b, small, 4096, streaming[*goEnd](batch, depth), streaming[*cEnd](batch, depth))
		})
	}
	b.Run("bandwidth", func(b *testing.B) {
		const window = 4
		compare(b, large, 256, streaming[*goEnd](1, window), streaming[*cEnd](1, window))
	})
	b.Run("roundtrip/polled", func(b *testing.B) { compare(b, small, 1024, (*goEnd).volley, (*cEnd).volley) })
	b.Run("roundtrip/event", func(b *testing.B) { compare(b, small, 512, sleeping[*goEnd](b), sleeping[*cEnd](b)) })
}

// A work does n operations between two ends.
type work[E any] func(a, b E, n int) error

func streaming[E end[E]](batch, window int) work[E] {
	return func(a, _ E, n int) error { return a.stream(n, batch, window) }
}

// sleeping runs each end in a goroutine of its own, which for libibverbs holds
// a thread while it sleeps.
func sleeping[E end[E]](tb testing.TB) work[E] {
	type order struct {
		to E
		n  int
	}
	pings, echoes, results := make(chan order), make(chan order), make(chan error)
	serve := func(orders chan order, loop func(E, int) error) {
		for o := range orders {
			results <- loop(o.to, o.n)
		}
	}
	go serve(pings, E.ping)
	go serve(echoes, E.echo)
	tb.Cleanup(func() {
		close(pings)
		close(echoes)
	})
	return func(a, b E, n int) error {
		echoes <- order{b, n}
		pings <- order{a, n}
		if err := <-results; err != nil {
			return err
		}
		return <-results
	}
}

func compare(b *testing.B, size, ops int, ours work[*goEnd], theirs work[*cEnd]) {
	goA, goB := goEnds(b, size)
	cA, cB := cEnds(b, size)
	side := func(name string, run func(int) error) versus.Side {
		return versus.Side{Name: name, Run: func(n int) {
			if err := run(n); err != nil {
				b.Fatal(err)
			}
		}}
	}
	versus.Match{
		Ops: ops, WarmUp: 1,
		Ours:      side("", func(n int) error { return ours(goA, goB, n) }),
		Baselines: []versus.Side{side("libibverbs", func(n int) error { return theirs(cA, cB, n) })},
	}.Run(b)
}

// spare is how many receives each end keeps posted.
const spare = 4

func cEnds(tb testing.TB, size int) (_, _ *cEnd) {
	a, b := newCSide(tb, guest.A, size), newCSide(tb, guest.B, size)
	a.connect(b.endpoint())
	b.connect(a.endpoint())
	for range spare {
		require.NoError(tb, errors.Join(a.qp.PostRecv(0, a.mr.SGE(0, size)), b.qp.PostRecv(0, b.mr.SGE(0, size))))
	}
	return newCEnd(a.qp, a.cq, a.mr, b.mr), newCEnd(b.qp, b.cq, b.mr, a.mr)
}

type goEnd struct {
	*goSide
	local  uverbs.Local
	remote uverbs.Remote
	cs     [maxBatch]uverbs.Completion
}

func goEnds(tb testing.TB, size int) (_, _ *goEnd) {
	noSpin := uverbs.CQConfig{Spin: uverbs.Set[time.Duration](0)} // as libibverbs' loop has none
	a, b := newGoSide(tb, guest.A, size, noSpin), newGoSide(tb, guest.B, size, noSpin)
	a.connect(tb, b.endpoint(tb))
	b.connect(tb, a.endpoint(tb))
	for range spare {
		require.NoError(tb, errors.Join(a.qp.PostRecv(0, a.mr.Local()), b.qp.PostRecv(0, b.mr.Local())))
	}
	return &goEnd{goSide: a, local: a.mr.Local(), remote: b.mr.Remote()}, &goEnd{goSide: b, local: b.mr.Local(),
		remote: a.mr.Remote()}
}

// reap returns the number of completions, and whether one was of a receive.
func (e *goEnd) reap(sleep bool) (n int, received bool, err error) {
	if sleep {
		n, err = e.cq.Wait(context.Background(), e.cs[:])
	} else {
		n, err = e.cq.Poll(e.cs[:])
	}
	for i := range n {
		if err := e.cs[i].Err(); err != nil {
			return 0, false, err
		}
		received = received || e.cs[i].Op() == uverbs.OpRecv
	}
	return n, received, err
}

func (e *goEnd) stream(n, batch, window int) (err error) {
	for posted, done := 0, 0; done < n && err == nil; {
		if posted < n && posted+batch-done <= window {
			b := e.qp.Begin()
			for range batch {
				b.Write(uint64(posted), e.remote, 0, e.local)
				posted++
			}
			err = b.Commit()
			continue
		}
		var got int
		got, _, err = e.reap(false)
		done += got
	}
	return err
}

func (e *goEnd) sendOne() error {
	b := e.qp.Begin()
	b.Send(0, 0, e.local)
	return b.Commit()
}

func (e *goEnd) receiveOne(sleep bool) error {
	for {
		if _, received, err := e.reap(sleep); err != nil {
			return err
		} else if received {
			return e.qp.PostRecv(0, e.local)
		}
	}
}

// pass sends one message from e, and takes one at to.
func (e *goEnd) pass(to *goEnd, sleep bool) error {
	if err := e.sendOne(); err != nil {
		return err
	}
	return to.receiveOne(sleep)
}

func (e *goEnd) volley(peer *goEnd, n int) (err error) {
	for ; n > 0 && err == nil; n-- {
		if err = e.pass(peer, false); err == nil {
			err = peer.pass(e, false)
		}
	}
	return err
}

func (e *goEnd) ping(n int) (err error) {
	for ; n > 0 && err == nil; n-- {
		err = e.pass(e, true)
	}
	return err
}

func (e *goEnd) echo(n int) (err error) {
	for ; n > 0 && err == nil; n-- {
		if err = e.receiveOne(true); err == nil {
			err = e.sendOne()
		}
	}
	return err
}
