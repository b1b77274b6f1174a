//go:build integration

package mlx5

import (
	"context"
	"flag"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/nic/connectx"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/tools"
	"github.com/goverbs/goverbs/uverbs"
)

const deviceName = "mlx5_0"

// What the card was booted as. A run that quietly got another would leave a path
// of the provider untested.
var (
	blueFlame  = flag.Bool("blueflame", true, "the card has write combining")
	cqeVersion = flag.Int("cqe-version", 1, "the card's version of completion entries")
)

func TestMain(m *testing.M) {
	tools.Main()
	os.Exit(m.Run())
}

func roce() bool { return guest.Kind() == guest.MLX5RoCE }

func stats(t *testing.T) connectx.Stats {
	t.Helper()
	s, err := connectx.ReadStats(deviceName)
	require.NoError(t, err)
	return s
}

// A host is the open device, with memory that a peer may write.
type host struct {
	t   *testing.T
	dev *uverbs.Device
	pd  *uverbs.PD
	mr  *uverbs.MR
}

func open(t *testing.T) *host {
	t.Helper()
	guest.Require(t)
	dev, err := uverbs.Open(deviceName)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, dev.Close()) })
	pd, err := dev.AllocPD()
	require.NoError(t, err)
	mr, err := pd.Alloc(64<<10, uverbs.AccessRemoteWrite)
	require.NoError(t, err)
	return &host{t, dev, pd, mr}
}

// An end is a QP with a CQ of its own.
type end struct {
	*uverbs.QP
	cq *uverbs.CQ
}

func (h *host) end(cfg uverbs.QPConfig) end {
	h.t.Helper()
	cq, err := h.dev.CreateCQ(uverbs.CQConfig{})
	require.NoError(h.t, err)
	cfg.SendCQ, cfg.RecvCQ = cq, cq
	qp, err := h.pd.CreateQP(cfg)
	require.NoError(h.t, err)
	return end{qp, cq}
}

// loop returns an RC QP that is connected to itself.
func (h *host) loop(cfg uverbs.QPConfig, opts uverbs.ConnectOptions) end {
	h.t.Helper()
	e := h.end(cfg)
	self, err := e.Endpoint()
	require.NoError(h.t, err)
	require.NoError(h.t, e.Connect(self, opts))
	return e
}

// await waits for n completions, and returns the first failure.
func (e end) await(n int) error {
	ctx, cancel := context.WithTimeout(context.Background(), guest.Patience)
	defer cancel()
	cs := make([]uverbs.Completion, 1)
	for range n {
		if _, err := e.cq.Wait(ctx, cs); err != nil {
			return err
		}
		if err := cs[0].Err(); err != nil {
			return err
		}
	}
	return nil
}

// write writes data inline, and waits until it has arrived.
func (e end) write(to uverbs.Local, data []byte) error {
	b := e.Begin()
	b.WriteInline(1, to.Remote(), 0, data)
	if err := b.Commit(); err != nil {
		return err
	}
	return e.await(1)
}
