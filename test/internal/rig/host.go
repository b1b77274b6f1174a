package rig

import (
	"cmp"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/uverbs"
)

// A Host is one side of a test: an open device with a PD.
type Host struct {
	Dev    *uverbs.Device
	PD     *uverbs.PD
	Source netip.Addr // the address of its QPs, or the zero Addr for the default

	tb testing.TB
}

// Open opens a device until the test ends.
func Open(tb testing.TB, device string, source netip.Addr) *Host {
	tb.Helper()
	return OpenOn(tb, uverbs.Host{}, device, source)
}

// OpenOn is Open for a device of any host.
func OpenOn(tb testing.TB, host uverbs.Host, device string, source netip.Addr) *Host {
	tb.Helper()
	dev := Must(host.Open(device))(tb)
	tb.Cleanup(func() { assert.NoError(tb, dev.Close()) })
	return &Host{Dev: dev, PD: Must(dev.AllocPD())(tb), Source: source, tb: tb}
}

// WithNewPD returns the same device under another PD.
func (h *Host) WithNewPD() *Host {
	h.tb.Helper()
	other := *h
	other.PD = Must(h.Dev.AllocPD())(h.tb)
	return &other
}

// Alloc returns zeroed memory that the device may write, with any more rights.
func (h *Host) Alloc(size int, access uverbs.Access) *uverbs.MR {
	h.tb.Helper()
	return Must(h.PD.Alloc(size, access|uverbs.AccessLocalWrite))(h.tb)
}

// Sink returns zeroed memory that reads may fill.
func (h *Host) Sink(size int) *uverbs.MR {
	h.tb.Helper()
	return h.Alloc(size, h.SinkAccess())
}

// SinkAccess is the least right of memory that reads fill.
func (h *Host) SinkAccess() uverbs.Access {
	if h.Dev.Attributes().IWARP {
		return uverbs.AccessRemoteWrite
	}
	return uverbs.AccessLocalWrite
}

// Filled returns memory that holds a [Pattern], with exactly those rights.
func (h *Host) Filled(seed uint64, size int, access uverbs.Access) *uverbs.MR {
	h.tb.Helper()
	return Must(h.PD.AllocCopy(Pattern(seed, size), access))(h.tb)
}

// CQ creates a completion queue.
func (h *Host) CQ(cfg uverbs.CQConfig) *uverbs.CQ {
	h.tb.Helper()
	return Must(h.Dev.CreateCQ(cfg))(h.tb)
}

// Events returns a queue that gets the device's events from now on.
func (h *Host) Events() *eventq.Queue[uverbs.Event] {
	h.tb.Helper()
	const capacity = 256
	q := Must(eventq.New[uverbs.Event](capacity))(h.tb)
	require.NoError(h.tb, h.Dev.Notify(q))
	h.tb.Cleanup(func() {
		h.Dev.StopNotify(q)
		assert.NoError(h.tb, q.Close())
	})
	return q
}

// End creates a QP at the host's address. Each CQ that cfg leaves nil is a new
// one, deep enough for its queue.
func (h *Host) End(cfg uverbs.QPConfig) *End {
	h.tb.Helper()
	const leastDepth = 256
	if cfg.SendCQ == nil {
		cfg.SendCQ = h.CQ(uverbs.CQConfig{Depth: max(cfg.SendDepth, leastDepth)})
	}
	if cfg.RecvCQ == nil {
		cfg.RecvCQ = h.CQ(uverbs.CQConfig{Depth: max(cfg.RecvDepth, leastDepth)})
	}
	cfg.Source = cmp.Or(cfg.Source, h.Source)
	return &End{Host: h, QP: Must(h.PD.CreateQP(cfg))(h.tb), SendCQ: cfg.SendCQ, RecvCQ: cfg.RecvCQ}
}

// Pair creates an End on each host from one config, and connects the two.
func Pair(a, b *Host, cfg uverbs.QPConfig) (x, y *End) {
	a.tb.Helper()
	x, y = a.End(cfg), b.End(cfg)
	Connect(x, y, uverbs.ConnectOptions{})
	return x, y
}
