package rsocket

import (
	"encoding/hex"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func sampleHello() Hello {
	return Hello{
		Credits: 384,
		Table:   Buffer{Addr: 0x1122334455667788, Key: 0xa1a2a3a4, Length: 2},
		First:   Buffer{Addr: 0x0102030405060708, Key: 0xb1b2b3b4, Length: 65536},
	}
}

func TestHelloLayout(t *testing.T) {
	const want = "0100018000000000" + "1122334455667788a1a2a3a400000002" + "0102030405060708b1b2b3b400010000"
	assert.Equal(t, want, hex.EncodeToString(sampleHello().Marshal()))

	padded := append(sampleHello().Marshal(), make([]byte, 16)...)
	padded[helloFlags] = 0b11 // big-endian, and a flag for direct data placement
	got, err := ParseHello(padded)
	require.NoError(t, err)
	expected := sampleHello()
	expected.BigEndian = true
	assert.Equal(t, expected, got)
}

func TestParseHelloRefuses(t *testing.T) {
	with := func(change func(*Hello)) []byte {
		h := sampleHello()
		change(&h)
		return h.Marshal()
	}
	for want, b := range map[string][]byte{
		"has 39 bytes":     sampleHello().Marshal()[:39],
		"version 0":        make([]byte, 56),
		"no credits":       with(func(h *Hello) { h.Credits = 0 }),
		"has 1 entries":    with(func(h *Hello) { h.Table.Length = 1 }),
		"has 1025 entries": with(func(h *Hello) { h.Table.Length = 1025 }),
		"table of 32":      with(func(h *Hello) { h.Table.Addr = math.MaxUint64 - 8 }),
		"buffer is empty":  with(func(h *Hello) { h.First.Length = 0 }),
		"wraps around":     with(func(h *Hello) { h.First.Addr = math.MaxUint64 - 8 }),
	} {
		_, err := ParseHello(b)
		require.ErrorIs(t, err, ErrProtocol, want)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzParseHello(f *testing.F) {
	f.Add(sampleHello().Marshal())
	f.Add(make([]byte, 56))
	f.Add([]byte{version})
	f.Fuzz(func(t *testing.T, b []byte) {
		h, err := ParseHello(b)
		if err != nil {
			require.ErrorIs(t, err, ErrProtocol)
			return
		}
		again, err := ParseHello(h.Marshal())
		require.NoError(t, err)
		require.Equal(t, h, again)

		// Whatever passes must be safe to start on.
		link, _ := newLinks(MinRing, MinRing)
		s := New(link, link.mem, h, Options{})
		_, _ = s.Write([]byte("x"))
		_ = s.Close()
		require.Equal(t, 1, link.closeCalls)
	})
}
