package logic

import (
	"flag"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/test/internal/closerace"
	"github.com/goverbs/goverbs/uverbs"
	"github.com/goverbs/goverbs/uverbstest"
)

var closeRounds = flag.Int("rounds", 3, "how often each call races Close")

func TestCloseRaces(t *testing.T) {
	target := closerace.Target{Rounds: *closeRounds, Host: func(t *testing.T) func() (*uverbs.Device, error) {
		host := uverbstest.New(t, uverbstest.Config{}).Host(addrA)
		return func() (*uverbs.Device, error) { return host.Open("") }
	}}
	closes := closerace.RunNetwork(t, target, netip.MustParseAddr(addrA))
	t.Logf("%d closes", closes)
	assert.Greater(t, closes, 20**closeRounds)
}
