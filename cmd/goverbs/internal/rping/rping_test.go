package rping

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
)

func TestFill(t *testing.T) {
	b := make([]byte, MinSize)
	fill(b, 55)
	assert.Equal(t, "rdma-ping-55: xyzABCDEFGH\x00", string(b))
}

func FuzzParseNote(f *testing.F) {
	f.Add(encodeNote(uverbs.NewRemote(0x1000, 64, 7)))
	f.Add(encodeNote(uverbs.NewRemote(0x1000, MaxSize+1, 7)))
	f.Add([]byte("short"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if r, err := parseNote(b); err == nil {
			require.LessOrEqual(t, r.Len(), MaxSize)
			require.Equal(t, b, encodeNote(r))
		}
	})
}
