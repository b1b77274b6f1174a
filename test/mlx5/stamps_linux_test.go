//go:build integration

package mlx5

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// A prober takes a send's timestamp for the start of a round trip, and a receive's for its end.
func TestASendIsStampedBeforeItsArrival(t *testing.T) {
	h, _ := open(t)
	for _, kind := range []uverbs.QPType{uverbs.UD, uverbs.UC} {
		stamped := func() uverbs.QPConfig {
			cfg := uverbs.CQConfig{Timestamps: true}
			return uverbs.QPConfig{Type: kind, SendCQ: h.CQ(cfg), RecvCQ: h.CQ(cfg)}
		}
		x, y := h.End(stamped()), h.End(stamped())
		rig.Connect(x, y, uverbs.ConnectOptions{})
		for id := range uint64(10) {
			y.Inbox(id, 8)
			sent := x.Do(func(b uverbs.Batch) { b.SendInline(id, 0, []byte("probe")) }).Timestamp()
			require.LessOrEqual(t, sent, y.Received(id).Timestamp())
		}
	}
}
