package mlx5

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/rsock"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/test/peers/internal/versus"
)

// A stream is one library's connection to itself. Each function moves its data n times, and returns how often it did.
type stream struct {
	name        string
	card        *card
	write, read func(data []byte, n int) int
}

func theirStream(tb testing.TB, k *pretend.Kernel) stream {
	client, server := rsock.Pair(tb, 7471)
	return stream{"rsockets", cardOf(k.Newest()), client.Send, server.Receive}
}

func ourStream(tb testing.TB, k *pretend.Kernel) stream {
	l, err := rdmanet.Listen("rdma", "192.0.2.1:7473")
	require.NoError(tb, err)
	defer l.Close()
	client, err := rdmanet.Dial("rdma", l.Addr().String())
	require.NoError(tb, err)
	server, err := l.AcceptRDMA(tb.Context())
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, errors.Join(client.Abort(), server.Abort())) })
	repeat := func(call func([]byte) (int, error)) func([]byte, int) int {
		return func(data []byte, n int) int {
			for i := range n {
				if moved, err := call(data); moved != len(data) || err != nil {
					return i
				}
			}
			return n
		}
	}
	return stream{"", cardOf(k.Newest()), repeat(client.Write), repeat(server.Read)}
}

// side times n writes of a size and then as many reads. The card's work between them is left out.
func (s stream) side(tb testing.TB, size int) versus.Side {
	out, in := verbs.Buffer(tb, size), verbs.Buffer(tb, size)
	moved := func(got, want int) {
		if got != want {
			tb.Fatalf("%s: %d of %d calls moved their bytes", s.name, got, want)
		}
	}
	carry := func(int) { require.NoError(tb, s.card.carry()) }
	return versus.Side{
		Name:   s.name,
		Before: func(int) { out[0], out[size-1] = out[0]+1, out[size-1]+3 },
		Run:    func(n int) { moved(s.write(out, n), n) },
		Pause:  carry,
		Resume: func(n int) { moved(s.read(in, n), n) },
		After: func(n int) {
			carry(n)
			require.True(tb, n == 0 || in[0] == out[0] && in[size-1] == out[size-1], "%s: what was read", s.name)
		},
	}
}

// streamMatches sets up once for all cases, because librdmacm keeps its devices for the life of the process.
func streamMatches(tb testing.TB) map[string]versus.Match {
	k := pretend.Start(tb, provider.Device)
	theirs := theirStream(tb, k)
	ours := ourStream(tb, k)
	match := func(size, ops int) versus.Match {
		return versus.Match{Ops: ops, WarmUp: 100, Prime: true, Ours: ours.side(tb, size),
			Baselines: []versus.Side{theirs.side(tb, size)}}
	}
	return map[string]versus.Match{"bulk/64KiB": match(64<<10, 1), "writeread/64B": match(64, 16)}
}

// BenchmarkRdmanet has both ends of each library in one thread, with their default buffers of 128 KiB.
func BenchmarkRdmanet(b *testing.B) {
	matches := streamMatches(b)
	for _, name := range slices.Sorted(maps.Keys(matches)) {
		b.Run("native/"+name, func(b *testing.B) { matches[name].Run(b) })
	}
}

func TestBothStreamsCarryTheirData(t *testing.T) {
	matches := streamMatches(t)
	for _, name := range slices.Sorted(maps.Keys(matches)) {
		m := matches[name]
		for range 300 {
			m.Ours.Once(m.Ops)
			m.Baselines[0].Once(m.Ops)
		}
	}
}
