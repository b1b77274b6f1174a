//go:build integration

package mlx5

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// The driver sets the card's clock when it starts. The conformance suite cannot
// ask this of a real card, whose clock has drifted ever since.
func TestTimestampsTellTheTimeOfDay(t *testing.T) {
	const slack = 5 * time.Second
	h, mr := open(t)
	e := loop(h, uverbs.QPConfig{SendCQ: h.CQ(uverbs.CQConfig{Timestamps: true})}, uverbs.ConnectOptions{})
	before := time.Now()
	c := e.Do(func(b uverbs.Batch) { b.WriteInline(1, mr.Remote(), 0, []byte("now")) })
	assert.WithinRange(t, rig.Must(h.Dev.Time(c.Timestamp()))(t), before.Add(-slack), time.Now().Add(slack))
}

// A prober subtracts the time that its peer held a probe from the time between its own two stamps.
func TestAProbersRoundTripIsNotNegative(t *testing.T) {
	h, mr := open(t)
	stamped := func() *rig.End {
		cq := func() *uverbs.CQ { return h.CQ(uverbs.CQConfig{Timestamps: true}) }
		return h.End(uverbs.QPConfig{SendCQ: cq(), RecvCQ: cq()})
	}
	prober, peer := stamped(), stamped()
	rig.Connect(prober, peer, uverbs.ConnectOptions{})
	flight := func(from, to *rig.End) time.Duration {
		to.Recv(2, mr.Local())
		sent := from.Do(func(b uverbs.Batch) { b.SendInline(1, 0, []byte("probe")) })
		left := rig.Must(h.Dev.Time(sent.Timestamp()))(t)
		return rig.Must(h.Dev.Time(to.Received(2).Timestamp()))(t).Sub(left)
	}
	for range 10 {
		assert.GreaterOrEqual(t, flight(prober, peer), time.Duration(0))
		assert.GreaterOrEqual(t, flight(peer, prober), time.Duration(0))
	}
}

func TestModerationReachesTheCard(t *testing.T) {
	h, _ := open(t)
	require.NoError(t, h.CQ(uverbs.CQConfig{}).Moderate(17, 250*time.Microsecond))
	s := stats(t)
	assert.Equal(t, []uint32{17, 250}, []uint32{s.ModerationCount, s.ModerationMicroseconds})
}
