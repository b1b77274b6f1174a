package peering

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/uverbs"
)

func TestBest(t *testing.T) {
	addr := func(s string) netip.Addr {
		a, _ := netip.ParseAddr(s)
		return a
	}
	var all []candidate
	for _, a := range []string{"fe80::1", "2001:db8::1", "192.0.2.1", "192.0.2.2"} {
		for _, kind := range []uverbs.GIDType{uverbs.GIDRoCEv1, uverbs.GIDRoCEv2} {
			all = append(all, candidate{gid: uverbs.GID{Addr: addr(a), Type: kind}})
		}
	}
	for _, tc := range []struct{ local, peer, want string }{
		{"127.0.0.1", "", "192.0.2.1"},
		{"192.0.2.2", "", "192.0.2.2"},
		{"2001:db8::1", "", "2001:db8::1"},
		{"192.0.2.2", "2001:db8::9", "2001:db8::1"},
		{"192.0.2.2", "fe80::9", "fe80::1"},
	} {
		want := uverbs.GID{Addr: addr(tc.want), Type: uverbs.GIDRoCEv2}
		assert.Equal(t, want, best(all, addr(tc.local), addr(tc.peer)).gid, "%+v", tc)
	}
}
