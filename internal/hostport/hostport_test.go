package hostport

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLookup(t *testing.T) {
	for _, c := range []struct {
		family        Family
		address, want string
	}{
		{Any, "192.0.2.1:7", "192.0.2.1:7"},
		{Any, "[::ffff:192.0.2.1]:7", "192.0.2.1:7"},
		{IPv6, "[fe80::1%eth0]:7", "[fe80::1%eth0]:7"},
		{Any, ":0", "[::]:0"},
		{IPv4, ":http", "0.0.0.0:80"},
	} {
		got, err := Lookup(t.Context(), c.family, c.address)
		require.NoError(t, err)
		assert.Equal(t, []netip.AddrPort{netip.MustParseAddrPort(c.want)}, got)
	}
	for address, want := range map[string]string{
		"192.0.2.1":       "missing port",
		"192.0.2.1:65536": "invalid port",
		"[2001:db8::1]:7": "no address of the family",
	} {
		_, err := Lookup(t.Context(), IPv4, address)
		assert.ErrorContains(t, err, want)
	}
}

func TestFirst(t *testing.T) {
	addrs := []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:1"), netip.MustParseAddrPort("192.0.2.1:2")}
	only := func(port uint16) func(netip.AddrPort) (uint16, error) {
		return func(a netip.AddrPort) (uint16, error) {
			if a.Port() != port {
				return 0, errors.New(a.String())
			}
			return port, nil
		}
	}
	port, err := First(t.Context(), addrs, only(2))
	require.NoError(t, err)
	assert.EqualValues(t, 2, port)
	_, err = First(t.Context(), addrs, only(3))
	assert.EqualError(t, err, "192.0.2.1:1")
}
