package kit

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTablesReuseNumbers(t *testing.T) {
	for reuse, want := range map[Reuse][]uint32{ReuseLate: {7, 5}, ReuseLowest: {5, 7}} {
		table := NewTable[string](5, 3, reuse)
		table.Add("a")
		table.Add("b")
		require.True(t, table.Remove(5))
		assert.False(t, table.Remove(5))
		assert.True(t, table.Existed(5))
		assert.False(t, table.Existed(7))

		first, _ := table.Add("c")
		second, _ := table.Add("d")
		assert.Equal(t, want, []uint32{first, second})
		_, ok := table.Add("e")
		assert.False(t, ok, "the table is full")
	}
}

func TestOptions(t *testing.T) {
	var trace bool
	var depth int
	options := Options{"trace": Switch(&trace), "depth": Number(&depth, 1, 32)}
	for word, want := range map[string]int{"depth=010": 10, " Depth = 0x10 ": 16} { //nolint:gocritic // The spaces are the point.
		require.NoError(t, options.Parse("card", []string{word, "trace"}))
		assert.Equal(t, want, depth)
		assert.True(t, trace)
	}
	for word, message := range map[string]string{
		"depth=33": "from 1 to 32", "depth": "from 1 to 32", "trace=yes": "off, on", "size=1": "depth, trace",
	} {
		assert.ErrorContains(t, options.Parse("card", []string{word}), message)
	}
}

func TestPiecesFillAcrossBoundaries(t *testing.T) {
	to := Pieces{make([]byte, 2), nil, make([]byte, 3)}
	to.Fill([]byte("a"), nil, []byte("bcdefg"))
	assert.Equal(t, "abcde", string(to.Bytes()))
}

func TestRegionsRefuseWhatTheyDoNotCover(t *testing.T) {
	r := &Region{Key: 1, PD: 2, Start: 100, Length: 10, Rights: RemoteRead}
	allows := func(s Segment, pd uint32, needed Rights) bool {
		_, ok := r.Translate(nil, s, pd, needed)
		return ok
	}
	assert.True(t, allows(Segment{Addr: 110, Key: 1}, 2, RemoteRead))
	assert.False(t, allows(Segment{Addr: 110, Key: 3}, 2, RemoteRead), "key")
	assert.False(t, allows(Segment{Addr: 110, Key: 1}, 3, RemoteRead), "PD")
	assert.False(t, allows(Segment{Addr: 110, Key: 1}, 2, RemoteWrite), "right")
	assert.False(t, allows(Segment{Addr: 99, Length: 2, Key: 1}, 2, LocalRead), "start")
	assert.False(t, allows(Segment{Addr: 101, Length: 1<<64 - 1, Key: 1}, 2, LocalRead), "overflow")
}
