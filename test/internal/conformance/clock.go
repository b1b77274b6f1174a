package conformance

import (
	"errors"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func clockTests() []test {
	return []test{
		on(uverbs.FeatureTimestamps, "Timestamps", clockTimestamps),
		on(uverbs.FeatureCQModeration, "Moderation", clockModeration),
	}
}

func clockTimestamps(e *env) {
	const pause = 200 * time.Millisecond
	stamped := func(h *rig.Host) uverbs.QPConfig {
		return uverbs.QPConfig{SendCQ: h.CQ(uverbs.CQConfig{Timestamps: true}),
			RecvCQ: h.CQ(uverbs.CQConfig{Timestamps: true})}
	}
	x, y := e.link(stamped(e.a), stamped(e.b), uverbs.ConnectOptions{})
	pass := func() (sent, received uverbs.Ticks) {
		y.Recv(1)
		return x.Do(func(b uverbs.Batch) { b.Send(2, 0) }).Timestamp(), y.Received(1).Timestamp()
	}
	start := time.Now()
	firstSent, firstReceived := pass()
	between, err := x.Dev.Now()
	time.Sleep(pause)
	lastSent, lastReceived := pass()
	elapsed := time.Since(start)

	if !errors.Is(err, uverbs.ErrNotSupported) { // as on pages above 4 KiB
		require.NoError(e, err)
		require.IsNonDecreasing(e, []uverbs.Ticks{firstSent, between, lastSent})
	}
	for host, ticks := range map[*rig.Host][2]uverbs.Ticks{e.a: {firstSent, lastSent},
		e.b: {firstReceived, lastReceived}} {
		converted := rig.Must(host.Dev.Time(ticks[1]))(e).Sub(rig.Must(host.Dev.Time(ticks[0]))(e))
		counted := float64(ticks[1]-ticks[0]) / float64(host.Dev.Attributes().ClockHz)
		require.InEpsilon(e, counted, converted.Seconds(), 0.01)
		require.IsIncreasing(e, []time.Duration{pause * 9 / 10, converted, elapsed * 11 / 10})
	}

	plain, peer := e.pair(uverbs.QPConfig{})
	peer.Recv(1)
	require.Zero(e, plain.Do(func(b uverbs.Batch) { b.Send(2, 0) }).Timestamp())
}

// However few completions come, the period ends the wait.
func clockModeration(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	most := y.Dev.Attributes()
	rig.Refused(e, y.RecvCQ.Moderate(most.MaxModerationCount+1, 0), uverbs.ErrInvalid)
	rig.Refused(e, y.RecvCQ.Moderate(1, most.MaxModerationPeriod+time.Second), uverbs.ErrInvalid)
	for _, count := range []int{most.MaxModerationCount, 0} {
		require.NoError(e, y.RecvCQ.Moderate(count,
			min(time.Duration(count)*time.Microsecond, most.MaxModerationPeriod)))
		for id := range uint64(3) {
			y.Recv(id)
			ready := y.RecvCQ.Ready()
			x.Do(func(b uverbs.Batch) { b.Send(1, 0) })
			rig.Await(e, ready)
			y.Received(id)
		}
	}
}
