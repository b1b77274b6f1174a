package ucma

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/sys/abi"
)

func TestAddresses(t *testing.T) {
	raw, err := encodeAddr(netip.MustParseAddrPort("192.0.2.1:7174"))
	require.NoError(t, err)
	assert.Equal(t, []byte{2, 0, 0x1c, 0x06, 192, 0, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0}, bytesOf(&raw)[:addrSize(raw)])

	for _, text := range []string{"192.0.2.1:7174", "0.0.0.0:0", "[2001:db8::1]:65535", "[fe80::1%2000000]:1"} {
		raw, err := encodeAddr(netip.MustParseAddrPort(text))
		require.NoError(t, err)
		assert.Equal(t, text, decodeAddr(raw).String())
	}
	assert.False(t, decodeAddr(abi.SockaddrIn6{}).IsValid())
	_, err = encodeAddr(netip.MustParseAddrPort("[fe80::1%nosuchlink]:1"))
	assert.ErrorContains(t, err, `zone "nosuchlink"`)
}

func TestParamsSurviveAnEvent(t *testing.T) {
	p := Params{PrivateData: []byte("hello"), QPN: 17, ReadsIn: 1, ReadsOut: 2, Retries: 3, RNRRetries: 4, SRQ: true}
	raw := abi.CMEventResp{Event: uint32(abi.CMEventUnreachable), Status: 1<<32 - 110}
	*raw.Param.Conn() = p.encode()
	assert.Equal(t, Event{Type: abi.CMEventUnreachable, Status: -110, Params: p}, decodeEvent(&raw, Connected))
}

func TestEventsReachOnlyTheirID(t *testing.T) {
	c := &channel{ids: map[uint64]*ID{}}
	lost, other := newID(Connected, 1), newID(Connected, 1)
	c.register(lost, 1)
	c.register(other, 2)
	for _, raw := range []abi.CMEventResp{
		{UID: lost.cookie, Event: uint32(abi.CMEventDeviceRemoval)},
		{UID: 0, Event: uint32(abi.CMEventDisconnected)},
		{UID: other.cookie, Event: uint32(abi.CMEventAddrChange)},
		{UID: other.cookie, Event: uint32(abi.CMEventEstablished)},
	} {
		require.NoError(t, c.dispatch(&raw))
	}
	_, err := lost.Next(t.Context())
	require.ErrorIs(t, err, ErrDeviceRemoved)
	e, err := other.Next(t.Context())
	require.NoError(t, err)
	assert.Equal(t, abi.CMEventEstablished, e.Type)
}

func FuzzDecodeEvent(f *testing.F) {
	f.Add([]byte{}, false)
	f.Add(make([]byte, 400), true)
	f.Add(bytes.Repeat([]byte{0xff}, 400), false)
	f.Add(bytes.Repeat([]byte{0xff}, 400), true)
	f.Add(bytes.Repeat([]byte{2, 0, 0, 0, 56, 0, 0, 0}, 50), false)
	f.Fuzz(func(t *testing.T, b []byte, datagram bool) {
		var raw abi.CMEventResp
		copy(bytesOf(&raw), b)
		space, want := Connected, raw.Param.Conn().PrivateDataLen
		if datagram {
			space, want = Datagram, raw.Param.UD().PrivateDataLen
		}
		assert.Len(t, decodeEvent(&raw, space).PrivateData, int(want))
	})
}
