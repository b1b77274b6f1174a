package ioctl

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLayout(t *testing.T) {
	r, err := Command{Driver: 14, Object: 3, Method: 1, Attrs: []Attr{
		Const(2, 0x1c), Object(5, 7).Optional(), In(0x1000, []byte{1, 2, 3}),
	}}.Encode()
	require.NoError(t, err)
	assert.Equal(t, "4800030001000300"+"0000000000000000"+"0e00000000000000"+
		"0200080001000000"+"1c00000000000000"+
		"0500000000000000"+"0700000000000000"+
		"0010030001000000"+"0102030000000000", hex.EncodeToString(r.Bytes()))
}

func TestBuffersLieInTheRequest(t *testing.T) {
	var handle uint64
	in, out := []byte("nine byte"), []byte{0xaa, 0xbb}
	r, err := Command{Attrs: []Attr{In(0, in), Out(1, out), NewObject(2, &handle)}}.Encode()
	require.NoError(t, err)
	at := func(i int) []byte { return r.bytes[r.attr(i).Data-addressOf(r.bytes):][:r.attr(i).Len] }
	assert.Equal(t, in, at(0))

	at(1)[0], r.attr(2).Data = 0x11, 42 // as the kernel would
	assert.Equal(t, []byte{0xaa, 0xbb}, out)
	r.Decode()
	assert.Equal(t, []byte{0x11, 0xbb}, out)
	assert.EqualValues(t, 42, handle)
}

func TestLimits(t *testing.T) {
	_, err := Command{Attrs: []Attr{Out(1, make([]byte, 1<<16))}}.Encode()
	require.ErrorContains(t, err, "65536 bytes")
	_, err = Command{Attrs: make([]Attr, 255)}.Encode()
	require.ErrorContains(t, err, "255 attributes")
}
