package conformance

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func waitTests() []test {
	return []test{
		on(0, "Wakes", waitWakes),
		on(0, "Context", waitContext),
		on(0, "ManyWaiters", waitMany),
		on(0, "Ready", waitReady),
		on(0, "CloseWakes", waitCloseWakes),
		on(uverbs.FeatureSolicited, "Solicited", waitSolicited),
		on(uverbs.FeatureSolicited, "SolicitedByFailure", waitSolicitedFailure).given(failureSolicits),
		on(uverbs.FeatureCQEvents|uverbs.FeatureWrite, "NoLostWakeUp", waitNoLostWakeUp),
	}
}

// awaitSleepers returns once exactly n goroutines are parked in a CQ's wait.
func awaitSleepers(e *env, n int) {
	e.Helper()
	stacks := make([]byte, 1<<18)
	rig.Until(e, fmt.Sprint(n, " sleeping waiters"), func() bool {
		asleep := 0
		for stack := range bytes.SplitSeq(stacks[:runtime.Stack(stacks, true)], []byte("\n\n")) {
			if bytes.Contains(stack, []byte("uverbs.(*CQ).Wait")) && !bytes.Contains(stack, []byte("[run")) {
				asleep++
			}
		}
		return asleep == n
	})
}

type waitFunc func(context.Context, []uverbs.Completion) (int, error)

// waitInto waits for one completion beside the test.
func waitInto(ctx context.Context, wait waitFunc, c []uverbs.Completion) <-chan error {
	return rig.Go(func() error { return rig.Err(wait(ctx, c[:1])) })
}

// startWaiter returns once the test's only waiter sleeps on cq.
func startWaiter(e *env, cq *uverbs.CQ) <-chan error {
	e.Helper()
	done := waitInto(e.Context(), cq.Wait, make([]uverbs.Completion, 1))
	awaitSleepers(e, 1)
	return done
}

// Every kind of CQ wakes a sleeper, again and again.
func waitWakes(e *env) {
	for _, cfg := range []uverbs.CQConfig{
		{}, {Spin: uverbs.Set[time.Duration](0)}, {PollOnly: true},
		{Vector: max(e.b.Dev.Attributes().CompletionVectors-1, 0)},
	} {
		x, y := e.link(uverbs.QPConfig{}, uverbs.QPConfig{RecvCQ: e.b.CQ(cfg)}, uverbs.ConnectOptions{})
		for id := range uint64(2) {
			var cs [1]uverbs.Completion
			y.Recv(id)
			done := waitInto(e.Context(), y.RecvCQ.Wait, cs[:])
			awaitSleepers(e, 1)
			x.Post(func(b uverbs.Batch) { b.Send(id, 0) })
			require.NoError(e, rig.Await(e, done))
			require.Equal(e, id, cs[0].ID())
			sent := rig.Must(x.SendCQ.Next(rig.Context(e)))(e)
			require.Equal(e, id, sent.ID())
		}
	}
}

// The end of a context cancels the wait, even one that spins, and no request.
func waitContext(e *env) {
	cs := make([]uverbs.Completion, 1)
	x, y := e.pair(uverbs.QPConfig{})
	y.Recv(1)
	for _, cq := range []*uverbs.CQ{y.RecvCQ, y.CQ(uverbs.CQConfig{Spin: uverbs.Set(time.Hour)})} {
		ctx, cancel := context.WithTimeout(e.Context(), 5*time.Millisecond)
		require.ErrorIs(e, rig.Await(e, waitInto(ctx, cq.Wait, cs)), context.DeadlineExceeded)
		cancel()
	}
	rig.Refused(e, rig.Err(y.RecvCQ.Wait(rig.Context(e), nil)), uverbs.ErrInvalid, "slice")
	x.Do(func(b uverbs.Batch) { b.Send(2, 0) })
	y.Received(1)
}

// Sleepers hold no threads. Half are cancelled, and each of the others gets one
// completion.
func waitMany(e *env) {
	const waiters = 64
	x, y := e.pair(uverbs.QPConfig{})
	threads := pprof.Lookup("threadcreate").Count()
	cancelled, cancel := context.WithCancel(e.Context())
	defer cancel()
	cs, done := make([]uverbs.Completion, waiters), make([]<-chan error, waiters)
	for i := range done {
		ctx := e.Context()
		if i >= waiters/2 {
			ctx = cancelled
		}
		done[i] = waitInto(ctx, y.RecvCQ.Wait, cs[i:])
	}
	awaitSleepers(e, waiters)
	require.Less(e, pprof.Lookup("threadcreate").Count(), threads+waiters/4+runtime.GOMAXPROCS(0))
	cancel()
	for _, d := range done[waiters/2:] {
		require.ErrorIs(e, rig.Await(e, d), context.Canceled)
	}
	x.Post(func(b uverbs.Batch) {
		for id := range uint64(waiters / 2) {
			y.Recv(id + 1)
			b.Send(id, 0)
		}
	})
	for _, d := range done[:waiters/2] {
		require.NoError(e, rig.Await(e, d))
	}
	require.ElementsMatch(e, rig.Count(1, waiters/2), rig.IDs(cs[:waiters/2]))
}

func waitReady(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	idle := y.CQ(uverbs.CQConfig{})
	for id := range uint64(3) {
		ready := y.RecvCQ.Ready()
		y.Recv(id)
		x.Do(func(b uverbs.Batch) { b.Send(id, 0) })
		var never <-chan struct{}
		if e.has(uverbs.FeatureCQEvents) { // or a timer makes every CQ ready
			never = idle.Ready()
		}
		select {
		case <-ready:
		case <-never:
			e.Fatal("a CQ without QPs is ready")
		case <-rig.Context(e).Done():
			e.Fatal("the CQ did not become ready")
		}
		// What is there already makes it ready too, and is not used up.
		rig.Await(e, y.RecvCQ.Ready())
		y.Received(id)
	}
}

// Closing needs no acknowledgement of the events that were taken.
func waitCloseWakes(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	y.Recv(1)
	woken := startWaiter(e, y.RecvCQ)
	x.Do(func(b uverbs.Batch) { b.Send(2, 0) })
	require.NoError(e, rig.Await(e, woken))
	require.NoError(e, y.QP.Close())
	for cq, closeIt := range map[*uverbs.CQ]func() error{y.RecvCQ: y.RecvCQ.Close, x.RecvCQ: x.Dev.Close} {
		waiter, ready := startWaiter(e, cq), cq.Ready()
		require.NoError(e, rig.Await(e, rig.Go(closeIt)))
		rig.Refused(e, rig.Await(e, waiter), uverbs.ErrClosed, cq.String())
		rig.Await(e, ready)
	}
}

func waitSolicited(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	cs := make([]uverbs.Completion, 4)
	y.Recv(0)
	y.Recv(1)
	var n int
	done := rig.Go(func() (err error) { n, err = y.RecvCQ.WaitSolicited(e.Context(), cs); return err })
	awaitSleepers(e, 1)
	x.Do(func(b uverbs.Batch) { b.Send(0, 0) })
	y.Ping() // time for an event, had there been one
	awaitSleepers(e, 1)
	x.Do(func(b uverbs.Batch) { b.Send(0, uverbs.Solicited) })
	require.NoError(e, rig.Await(e, done))
	require.Equal(e, []uint64{0, 1}, rig.IDs(cs[:n]))
}

func waitSolicitedFailure(e *env) {
	_, y := e.pair(uverbs.QPConfig{})
	cs := make([]uverbs.Completion, 1)
	y.Recv(0)
	done := waitInto(e.Context(), y.RecvCQ.WaitSolicited, cs)
	awaitSleepers(e, 1)
	y.Move(uverbs.StateError)
	require.NoError(e, rig.Await(e, done))
	require.ErrorIs(e, cs[0].Err(), uverbs.ErrFlushed)
}

func waitNoLostWakeUp(e *env) { RaceWakeUps(e.T, e.a, e.b, e.kind, 300) }

// RaceWakeUps lets a completion race with its waiter's way into sleep, so many
// times. The waiter never spins, and starts after a delay that sweeps the time
// that a completion takes. No other completion follows to cover for a lost
// wake-up.
func RaceWakeUps(t *testing.T, a, b *rig.Host, kind uverbs.QPType, rounds int) {
	const phases = 64
	cq := a.CQ(uverbs.CQConfig{Spin: uverbs.Set[time.Duration](0)})
	x, y := a.End(uverbs.QPConfig{Type: kind, SendCQ: cq}), b.End(uverbs.QPConfig{Type: kind})
	rig.Connect(x, y, uverbs.ConnectOptions{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	watchdog := time.AfterFunc(rig.Patience, cancel)
	defer watchdog.Stop()

	ring, posted := make(chan uint64), make(chan error, 1)
	defer close(ring)
	go func() {
		for id := range ring {
			posted <- x.Try(func(b uverbs.Batch) { b.Write(id, uverbs.Remote{}, 0) })
		}
	}()
	var cs [1]uverbs.Completion
	var latency time.Duration
	for round := range rounds {
		watchdog.Reset(rig.Patience)
		start, phase := time.Now(), round%phases
		ring <- uint64(round)
		for time.Since(start) < latency*time.Duration(phase)/phases {
			runtime.Gosched()
		}
		var err error
		if round%2 == 0 {
			_, err = cq.Wait(ctx, cs[:])
		} else {
			err = selectOne(ctx, cq, cs[:])
		}
		if err != nil || cs[0].ID() != uint64(round) || cs[0].Err() != nil || ctx.Err() != nil {
			t.Fatalf("round %d ended with %v and the error %v", round, cs[0], err)
		}
		require.NoError(t, <-posted)
		if took := time.Since(start); phase == 0 && (latency == 0 || took < latency) {
			latency = took
		}
	}
}

// selectOne is Wait by way of Ready.
func selectOne(ctx context.Context, cq *uverbs.CQ, cs []uverbs.Completion) error {
	for {
		select {
		case <-cq.Ready():
			if n, err := cq.Poll(cs); n > 0 || err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
