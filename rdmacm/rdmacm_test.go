package rdmacm

import (
	"context"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/uverbs"
)

func TestEventsInWords(t *testing.T) {
	for _, c := range []struct {
		event  driver.CMEventType
		status int32
		is     error
		words  string
	}{
		{driver.CMRejected, 8, syscall.ECONNREFUSED, "nothing listens"},
		{driver.CMRejected, 26, syscall.ECONNREFUSED, "MTU"},
		{driver.CMRejected, 34, syscall.ECONNREFUSED, "unknown reason 34"},
		{driver.CMRejected, 9999, syscall.ECONNREFUSED, "unknown reason 9999"},
		{driver.CMUnreachable, int32(ibta.LookupUnsupported), syscall.ECONNREFUSED, "nothing listens"},
		{driver.CMUnreachable, -int32(syscall.ETIMEDOUT), syscall.ETIMEDOUT, "does not answer"},
		{driver.CMAddrError, -int32(syscall.ENODEV), uverbs.ErrUnreachable, "no RDMA device has the interface"},
		{driver.CMRouteError, -int32(syscall.EINVAL), uverbs.ErrUnreachable, "no path"},
		{driver.CMConnectError, -int32(syscall.ENOMEM), syscall.ENOMEM, "failed"},
		{driver.CMDisconnected, 0, ErrDisconnected, "disconnected"},
	} {
		err := eventError(driver.CMEvent{Type: c.event, Status: c.status})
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
	err := route.failure("connect", driver.ErrDeviceRemoved)
	require.ErrorIs(t, err, uverbs.ErrDeviceLost)
	require.EqualError(t, err, "connect rdma 192.0.2.1:1->192.0.2.2:2: device lost: it was removed")
	assert.NoError(t, route.failure("connect", nil))
}
