package rdmacm

import (
	"context"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/ucma"
	"github.com/goverbs/goverbs/uverbs"
)

func TestEventsInWords(t *testing.T) {
	for _, c := range []struct {
		event  abi.CMEventType
		status int32
		is     error
		words  string
	}{
		{abi.CMEventRejected, 8, syscall.ECONNREFUSED, "nothing listens"},
		{abi.CMEventRejected, 26, syscall.ECONNREFUSED, "MTU"},
		{abi.CMEventRejected, 34, syscall.ECONNREFUSED, "unknown reason 34"},
		{abi.CMEventRejected, 9999, syscall.ECONNREFUSED, "unknown reason 9999"},
		{abi.CMEventUnreachable, abi.SIDRUnsupported, syscall.ECONNREFUSED, "nothing listens"},
		{abi.CMEventUnreachable, -int32(syscall.ETIMEDOUT), syscall.ETIMEDOUT, "does not answer"},
		{abi.CMEventAddrError, -int32(syscall.ENODEV), uverbs.ErrUnreachable, "through an RDMA device"},
		{abi.CMEventRouteError, -int32(syscall.EINVAL), uverbs.ErrUnreachable, "no path"},
		{abi.CMEventConnectError, -int32(syscall.ENOMEM), syscall.ENOMEM, "failed"},
		{abi.CMEventDisconnected, 0, ErrDisconnected, "disconnected"},
	} {
		err := eventError(ucma.Event{Type: c.event, Status: c.status})
		require.ErrorIs(t, err, c.is)
		assert.ErrorContains(t, err, c.words)
	}
}

func TestBadInputNeedsNoDevice(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Resolve(ended, "192.0.2.1:1", Config{})
	require.ErrorIs(t, err, context.Canceled)

	for want, cfg := range map[string]Config{
		"Backlog is -1":     {Backlog: -1},
		"AckTimeout is -1s": {AckTimeout: -time.Second},
		"AckTimeout is 3h":  {AckTimeout: 3 * time.Hour},
	} {
		_, err := Listen(t.Context(), "192.0.2.1:1", cfg)
		require.ErrorIs(t, err, uverbs.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

func TestFailureNamesBothEnds(t *testing.T) {
	route := Route{Local: netip.MustParseAddrPort("192.0.2.1:1"), Remote: netip.MustParseAddrPort("192.0.2.2:2")}
	err := route.failure("connect", ucma.ErrDeviceRemoved)
	require.ErrorIs(t, err, uverbs.ErrDeviceLost)
	require.EqualError(t, err, "connect rdma 192.0.2.1:1->192.0.2.2:2: device lost: it was removed")
	assert.NoError(t, route.failure("connect", nil))
}

func TestDeviceListFollowsChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		present, fetches := []uverbs.DeviceInfo{{Name: "old", Index: 1}}, 0
		list := deviceList{fetch: func() ([]uverbs.DeviceInfo, error) { fetches++; return present, nil }}
		name := func(index uint32) string {
			name, err := list.name(ucma.Route{DeviceIndex: index})
			require.NoError(t, err)
			return name
		}
		require.NoError(t, list.check())
		require.Equal(t, "old", name(1))
		require.Equal(t, 1, fetches)

		present = []uverbs.DeviceInfo{{Name: "added", Index: 2}}
		require.Equal(t, "added", name(2))
		present = []uverbs.DeviceInfo{{Name: "renamed", Index: 2}}
		time.Sleep(listLifetime)
		require.Equal(t, "renamed", name(2))
		_, err := list.name(ucma.Route{DeviceIndex: 1})
		assert.ErrorIs(t, err, uverbs.ErrNoDevice)
	})
}
