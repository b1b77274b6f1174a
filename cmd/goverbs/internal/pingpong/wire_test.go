package pingpong

import (
	"bytes"
	"io"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sampleLine = "0001:000011:abcdef:00000000000000000000ffffc0000201\x00"

func TestAddresses(t *testing.T) {
	want := []address{{lid: 1, qpn: 0x11, psn: 0xabcdef, gid: netip.MustParseAddr("192.0.2.1").As16()}}
	var wire bytes.Buffer
	require.NoError(t, writeAddresses(&wire, want, 2))
	assert.Equal(t, sampleLine, wire.String()[:addressSize])
	assert.Equal(t, 2*addressSize, wire.Len())

	got, err := readAddresses(strings.NewReader(sampleLine+strings.Repeat("?", addressSize)), 1, 2)
	require.NoError(t, err)
	assert.Equal(t, want, got)

	_, err = readAddresses(strings.NewReader(sampleLine), 1, 2)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	_, err = readAddresses(strings.NewReader(strings.Replace(sampleLine, "11", "1x", 1)), 1, 1)
	require.ErrorContains(t, err, "no pingpong address")
}

func FuzzParseAddress(f *testing.F) {
	for _, seed := range []string{sampleLine, "", ":::", "1:1000000:0:" + strings.Repeat("0", 32), "0:0:0:00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		a, err := parseAddress(b)
		if err != nil {
			return
		}
		line := a.appendTo(nil)
		require.Len(t, line, addressSize)
		again, err := parseAddress(line)
		require.NoError(t, err)
		require.Equal(t, a, again)
	})
}
