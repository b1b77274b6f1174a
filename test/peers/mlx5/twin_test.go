package mlx5

import (
	"math/rand/v2"
	"net/netip"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

const regionSize = 1 << 16

// A both is one thing as the device sees it under each library.
type both[T any] struct{ theirs, ours T }

// A pair is one object as each library shows it.
type pair[C, Go any] struct {
	theirs C
	ours   Go
}

// A twin does everything twice: with libmlx5 and with uverbs, each on a card of
// its own.
type twin struct {
	scenario
	tb    testing.TB
	rng   *rand.Rand
	tally *tally

	kernel *pretend.Kernel
	cards  both[*card]
	theirs *verbs.Device
	ours   *uverbs.Device
	pd     *uverbs.PD

	regions []pair[*verbs.MR, *uverbs.MR]
	windows []window
	ahs     []pair[*verbs.AH, *uverbs.AH]
	cqs     []*twinCQ
	srqs    []*twinSRQ
	qps     []*twinQP
}

type window struct {
	pair[*verbs.MW, *uverbs.MW]
	kind uverbs.MWType
}

type twinCQ struct {
	pair[*verbs.CQ, *uverbs.CQ]
	device both[*cq]
}

func newTwin(tb testing.TB, s scenario, seed uint64, counts *tally) *twin {
	k := pretend.Start(tb, s.device())
	tb.Setenv("MLX5_SCATTER_TO_CQE", "0") // which we never use
	tb.Setenv("MLX5_CQE_SIZE", strconv.Itoa(s.cqeSize))
	if s.noBlueFlame {
		tb.Setenv("MLX5_SHUT_UP_BF", "1")
	}
	t := &twin{scenario: s, tb: tb, kernel: k, rng: rand.New(rand.NewPCG(seed, 0)), tally: counts}
	t.theirs = verbs.Open(tb, deviceName)
	t.cards.theirs = cardOf(k.Newest())
	t.ours, t.pd = k.OpenOurs()
	t.cards.ours = cardOf(k.Newest())

	for range 2 {
		t.addRegion()
		t.addCQ()
		t.addWindow(uverbs.MWType1)
		t.addWindow(uverbs.MWType2)
	}
	for range 8 {
		t.addAH()
	}
	for _, kind := range s.qps {
		t.addQP(kind)
	}
	return t
}

func (t *twin) addRegion() {
	buf := verbs.Buffer(t.tb, regionSize)
	t.fill(buf)
	ours, err := t.pd.Register(buf, uverbs.AccessLocalWrite|uverbs.AccessBind)
	require.NoError(t.tb, err)
	t.regions = append(t.regions, pair[*verbs.MR, *uverbs.MR]{t.theirs.Register(buf, verbs.LocalWrite|verbs.BindWindows), ours})
}

func (t *twin) addWindow(kind uverbs.MWType) {
	ours, err := t.pd.AllocMW(kind)
	require.NoError(t.tb, err)
	t.windows = append(t.windows, window{pair[*verbs.MW, *uverbs.MW]{t.theirs.AllocMW(int(kind)), ours}, kind})
}

func (t *twin) addCQ() {
	depth := t.between(3, 200)
	ours, err := t.ours.CreateCQ(uverbs.CQConfig{Depth: depth})
	require.NoError(t.tb, err)
	q := &twinCQ{pair: pair[*verbs.CQ, *uverbs.CQ]{t.theirs.CreateEventCQ(depth), ours}}
	q.device = both[*cq]{t.cards.theirs.newestCQ(), t.cards.ours.newestCQ()}
	t.cqs = append(t.cqs, q)
}

func (t *twin) addAH() {
	const fastestRate = 22
	p := uverbs.Path{ServiceLevel: uint8(t.between(0, 7))}
	if t.oneIn(2) {
		p.StaticRate = uint8(t.between(2, fastestRate))
	}
	if t.link == pretend.InfiniBand {
		p.LID, p.PathBits, p.ServiceLevel = uint16(t.between(1, 0xbfff)), uint8(t.between(0, 127)), uint8(t.between(0, 15))
		if t.oneIn(2) {
			p.GID = netip.AddrFrom16([16]byte{0: 0xfe, 1: 0x80, 9: t.byte(), 15: t.byte()})
		}
	} else {
		p.GID = netip.AddrFrom4([4]byte{192, 0, 2, byte(t.between(2, 254))})
	}
	theirs := verbs.Path{LID: p.LID, GID: p.GID, SL: p.ServiceLevel, PathBits: p.PathBits, Rate: p.StaticRate}
	if p.GID.IsValid() {
		// Without a flow label, each library picks a UDP port at random.
		p.FlowLabel, p.TrafficClass, p.HopLimit = uint32(t.between(1, 1<<20-1)), t.byte(), uint8(t.between(1, 255))
		theirs.FlowLabel, theirs.TrafficClass, theirs.HopLimit = p.FlowLabel, p.TrafficClass, p.HopLimit
		p.GIDIndex = uverbs.Set(0)
	}
	ours, err := t.pd.CreateAH(p)
	require.NoError(t.tb, err)
	t.ahs = append(t.ahs, pair[*verbs.AH, *uverbs.AH]{t.theirs.CreateAH(theirs), ours})
}

func (t *twin) between(least, most int) int { return least + t.rng.IntN(most-least+1) }
func (t *twin) oneIn(n int) bool            { return t.rng.IntN(n) == 0 }
func (t *twin) byte() byte                  { return byte(t.rng.Uint32()) }

func (t *twin) fill(b []byte) {
	for ; len(b) > 0; b = b[8:] {
		be.PutUint64(b, t.rng.Uint64())
	}
}

func pick[T any](t *twin, from []T) T { return from[t.rng.IntN(len(from))] }

// section returns a random range of registered memory.
func (t *twin) section(size int) verbs.SGE {
	return pick(t, t.regions).theirs.SGE(t.between(0, regionSize-size), size)
}

// local names the same range for uverbs.
func (t *twin) local(s verbs.SGE) uverbs.Local {
	for _, r := range t.regions {
		if r.theirs.LKey == s.Key {
			return r.ours.Section(int(s.Addr-verbs.Address(r.theirs.Bytes)), int(s.Len))
		}
	}
	panic("a section of no region")
}

func (t *twin) locals(sges []verbs.SGE) []uverbs.Local {
	locals := make([]uverbs.Local, len(sges))
	for i, s := range sges {
		locals[i] = t.local(s)
	}
	return locals
}
