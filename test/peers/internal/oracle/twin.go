package oracle

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

// RegionSize is that of each memory region, and so of the longest message.
const RegionSize = 1 << 16

// A Both is one thing as the device sees it under each library.
type Both[T any] struct{ Theirs, Ours T }

// Each returns what f makes of either side.
func Each[T, U any](b Both[T], f func(T) U) Both[U] { return Both[U]{f(b.Theirs), f(b.Ours)} }

// Drivers returns the driver of either context, which must be a D.
func Drivers[D pretend.Driver](t *Twin) Both[D] {
	return Each(t.Contexts, func(c *pretend.Context) D { return c.Driver.(D) })
}

// A Pair is one object as each library shows it.
type Pair[C, Go any] struct {
	Theirs C
	Ours   Go
}

// A Twin does everything twice: with the C library and with uverbs.
type Twin struct {
	Scenario
	Random
	TB    testing.TB
	Tally *Tally

	Contexts Both[*pretend.Context]
	Devices  Pair[*verbs.Device, *uverbs.Device]
	CQs      []*CQ
	SRQs     []*SRQ
	QPs      []*QP

	kernel  *pretend.Kernel
	cards   Cards
	fault   fault
	pd      *uverbs.PD
	regions []Pair[*verbs.MR, *uverbs.MR]
	windows []window
	ahs     []Pair[*verbs.AH, *uverbs.AH]
}

type window struct {
	Pair[*verbs.MW, *uverbs.MW]
	kind uverbs.MWType
}

// A CQ is a completion queue of each library.
type CQ struct {
	Pair[*verbs.CQ, *uverbs.CQ]
	Objects Both[*pretend.Object]
}

func newTwin(tb testing.TB, s Scenario, seed uint64, tally *Tally) *Twin {
	const addresses = 8
	k := pretend.Start(tb, s.Device)
	for name, value := range s.Env {
		tb.Setenv(name, value)
	}
	t := &Twin{Scenario: s, TB: tb, kernel: k, Random: Random{rand.New(rand.NewPCG(seed, 0))}, Tally: tally}
	t.Devices.Theirs = verbs.Open(tb, s.Device.Name)
	t.Contexts.Theirs = k.Newest()
	t.Devices.Ours, t.pd = k.OpenOurs()
	t.Contexts.Ours = k.Newest()
	t.cards = s.NewCards(t)

	for range 2 {
		t.addRegion()
		t.addCQ()
		for _, kind := range s.Windows {
			t.addWindow(kind)
		}
	}
	if !s.Device.IWARP {
		for range addresses {
			t.addAH()
		}
	}
	for _, kind := range s.Kinds {
		t.addQP(kind)
	}
	return t
}

// newest returns the objects that verb created last.
func (t *Twin) newest(verb pretend.Verb) Both[*pretend.Object] {
	return Each(t.Contexts, func(c *pretend.Context) *pretend.Object { return c.Newest(verb) })
}

func (t *Twin) addRegion() {
	buf := verbs.Buffer(t.TB, RegionSize)
	t.Fill(buf)
	access := verbs.LocalWrite
	if len(t.Windows) > 0 {
		access |= verbs.BindWindows
	}
	if t.Device.IWARP {
		access |= verbs.RemoteWrite // which the target of a read needs there
	}
	ours, err := t.pd.Register(buf, uverbs.Access(access))
	require.NoError(t.TB, err)
	t.regions = append(t.regions, Pair[*verbs.MR, *uverbs.MR]{t.Devices.Theirs.Register(buf, access), ours})
}

func (t *Twin) addWindow(kind uverbs.MWType) {
	ours, err := t.pd.AllocMW(kind)
	require.NoError(t.TB, err)
	t.windows = append(t.windows, window{Pair[*verbs.MW, *uverbs.MW]{t.Devices.Theirs.AllocMW(int(kind)), ours}, kind})
}

func (t *Twin) addCQ() {
	depth := t.within(t.Sizes.CQDepth)
	ours, err := t.Devices.Ours.CreateCQ(uverbs.CQConfig{Depth: depth})
	require.NoError(t.TB, err)
	theirs := t.Devices.Theirs.CreateEventCQ(depth)
	t.CQs = append(t.CQs, &CQ{Pair[*verbs.CQ, *uverbs.CQ]{theirs, ours}, t.newest(pretend.CreateCQ)})
}

func (t *Twin) addAH() {
	p := t.path()
	ours, err := t.pd.CreateAH(p)
	require.NoError(t.TB, err)
	theirs := t.Devices.Theirs.CreateAH(verbs.Path{
		LID: p.LID, GID: p.GID, SL: p.ServiceLevel, PathBits: p.PathBits, Rate: p.StaticRate,
		FlowLabel: p.FlowLabel, TrafficClass: p.TrafficClass, HopLimit: p.HopLimit,
	})
	t.ahs = append(t.ahs, Pair[*verbs.AH, *uverbs.AH]{theirs, ours})
}

// path makes up one that suits the link.
func (t *Twin) path() uverbs.Path {
	const fastestRate, lastUnicastLID = 22, 0xbfff
	linkLocal := netip.AddrFrom16([16]byte{0: 0xfe, 1: 0x80, 9: t.byte(), 15: t.byte()})
	p := uverbs.Path{ServiceLevel: uint8(t.Between(0, 7))}
	switch t.Device.Link {
	case pretend.InfiniBand:
		p.LID, p.PathBits = uint16(t.Between(1, lastUnicastLID)), uint8(t.Between(0, 127))
		p.ServiceLevel = uint8(t.Between(0, 15))
		if t.OneIn(2) {
			p.GID = linkLocal
		}
	case pretend.Ethernet:
		p.GID = netip.AddrFrom4([4]byte{192, 0, 2, byte(t.Between(2, 254))})
	default:
		return uverbs.Path{GID: linkLocal}
	}
	if t.OneIn(2) {
		p.StaticRate = uint8(t.Between(2, fastestRate))
	}
	if p.GID.IsValid() {
		// Without a flow label, each library picks a UDP port at random.
		p.FlowLabel, p.TrafficClass, p.HopLimit = uint32(t.Between(1, 1<<20-1)), t.byte(), uint8(t.Between(1, 255))
		p.GIDIndex = uverbs.Set(0)
	}
	return p
}

// local names a section for uverbs.
func (t *Twin) local(s verbs.SGE) uverbs.Local {
	for _, r := range t.regions {
		if r.Theirs.LKey == s.Key {
			return r.Ours.Section(int(s.Addr-verbs.Address(r.Theirs.Bytes)), int(s.Len))
		}
	}
	panic("a section of no region")
}

func (t *Twin) locals(sges []verbs.SGE) []uverbs.Local {
	locals := make([]uverbs.Local, len(sges))
	for i, s := range sges {
		locals[i] = t.local(s)
	}
	return locals
}
