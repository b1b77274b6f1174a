package ucma

import (
	"bytes"
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/ibta"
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
	p := driver.CMParams{PrivateData: []byte("hello"), QPN: 17, ReadsIn: 1, ReadsOut: 2, Retries: 3, RNRRetries: 4,
		SRQ: true}
	raw := abi.CMEventResp{Event: uint32(abi.CMEventUnreachable), Status: 1<<32 - 110}
	*raw.Param.Conn() = encodeParams(p)
	assert.Equal(t, driver.CMEvent{Type: driver.CMUnreachable, Status: -110, CMParams: p},
		decodeEvent(&raw, driver.SpaceConnected))
}

func TestEventsReachOnlyTheirID(t *testing.T) {
	c := &channel{ids: map[uint64]*ID{}}
	lost, other := newID(driver.CMSpec{}, nil), newID(driver.CMSpec{}, nil)
	c.register(lost, 1)
	c.register(other, 2)
	for _, raw := range []abi.CMEventResp{
		{UID: lost.cookie, Event: uint32(abi.CMEventDeviceRemoval)},
		{UID: 0, Event: uint32(abi.CMEventDisconnected)},
		{UID: other.cookie, Event: uint32(abi.CMEventAddrChange)},
		{UID: other.cookie, Event: uint32(abi.CMEventUnreachable)},
		{UID: other.cookie, Event: uint32(abi.CMEventEstablished)},
	} {
		require.NoError(t, c.dispatch(&raw))
	}
	_, err := lost.Next(t.Context())
	require.ErrorIs(t, err, driver.ErrDeviceRemoved)
	e, err := other.Next(t.Context())
	require.NoError(t, err)
	assert.Equal(t, driver.CMEstablished, e.Type)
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
		space, want := driver.SpaceConnected, raw.Param.Conn().PrivateDataLen
		if datagram {
			space, want = driver.SpaceDatagram, raw.Param.UD().PrivateDataLen
		}
		assert.Len(t, decodeEvent(&raw, space).PrivateData, int(want))
	})
}

// The contract cannot import the generated constants, and this package passes its numbers on unchanged.
func TestContractIsNumberedAsTheKernel(t *testing.T) {
	for ours, theirs := range map[driver.CMEventType]abi.CMEventType{
		driver.CMAddrResolved: abi.CMEventAddrResolved, driver.CMAddrError: abi.CMEventAddrError,
		driver.CMRouteResolved: abi.CMEventRouteResolved, driver.CMRouteError: abi.CMEventRouteError,
		driver.CMConnectRequest: abi.CMEventConnectRequest, driver.CMConnectResponse: abi.CMEventConnectResponse,
		driver.CMConnectError: abi.CMEventConnectError, driver.CMUnreachable: abi.CMEventUnreachable,
		driver.CMRejected: abi.CMEventRejected, driver.CMEstablished: abi.CMEventEstablished,
		driver.CMDisconnected: abi.CMEventDisconnected, driver.CMMulticastJoin: abi.CMEventMulticastJoin,
		driver.CMMulticastError: abi.CMEventMulticastError,
	} {
		assert.EqualValues(t, theirs, ours)
	}
	for ours, theirs := range map[ibta.RejectReason]int{
		ibta.RejectNoQP: abi.CMRejNoQP, ibta.RejectNoResources: abi.CMRejNoResources,
		ibta.RejectTimeout:     abi.CMRejTimeout,
		ibta.RejectUnsupported: abi.CMRejUnsupported, ibta.RejectInvalidServiceID: abi.CMRejInvalidServiceID,
		ibta.RejectStaleConnection: abi.CMRejStaleConn, ibta.RejectPortCMRedirect: abi.CMRejPortCMRedirect,
		ibta.RejectInvalidMTU: abi.CMRejInvalidMTU, ibta.RejectConsumer: abi.CMRejConsumerDefined,
		ibta.RejectInvalidClassVersion: abi.CMRejInvalidClassVersion,
	} {
		assert.EqualValues(t, theirs, ours)
	}
	for ours, theirs := range map[ibta.LookupStatus]int{
		ibta.LookupUnsupported: abi.SIDRUnsupported, ibta.LookupRejected: abi.SIDRReject, ibta.LookupNoQP: abi.SIDRNoQP,
		ibta.LookupRedirect: abi.SIDRRedirect, ibta.LookupUnsupportedVersion: abi.SIDRUnsupportedVersion,
	} {
		assert.EqualValues(t, theirs, ours)
	}
	assert.EqualValues(t, abi.CMPortSpaceTCP, driver.SpaceConnected)
	assert.EqualValues(t, abi.CMPortSpaceUDP, driver.SpaceDatagram)
}

func TestContextsHoldWhileTheThreadIsBusy(t *testing.T) {
	busy, release, finished := make(chan struct{}), make(chan struct{}), make(chan struct{})
	go func() { _ = onThread(t.Context(), func(*channel) error { close(busy); <-release; return nil }) }()
	<-busy
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	err := onThread(ctx, func(*channel) error { t.Error("a call that was given up ran"); return nil })
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, finishOnThread(ctx, func(*channel) error { close(finished); return nil }))
	close(release)
	<-finished
	require.NoError(t, onThread(t.Context(), func(*channel) error { return nil }))
}
