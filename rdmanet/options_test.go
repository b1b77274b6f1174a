package rdmanet

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
)

func TestDefaults(t *testing.T) {
	got, err := Options{ReadBuffer: 5001, KeepAlive: -1}.withDefaults()
	require.NoError(t, err)
	assert.Equal(t, Options{ReadBuffer: 5002, WriteBuffer: 128 << 10, KeepAlive: -1, Linger: 10 * time.Second}, got)
}

func TestBadInputNeedsNoDevice(t *testing.T) {
	for want, c := range map[string]struct {
		network, address string
		opts             Options
	}{
		"unknown network udp":        {"udp", "192.0.2.1:1", Options{}},
		"missing port":               {"rdma", "192.0.2.1", Options{}},
		"no address of the family":   {"tcp6", "192.0.2.1:1", Options{}},
		"ReadBuffer is 4095 bytes":   {"rdma", "192.0.2.1:1", Options{ReadBuffer: 4095}},
		"WriteBuffer is -1 bytes":    {"rdma", "192.0.2.1:1", Options{WriteBuffer: -1}},
		"want 4096 to 536870912":     {"rdma", "192.0.2.1:1", Options{ReadBuffer: 1 << 30}},
		"192.0.2.1:1: invalid argum": {"rdma", "192.0.2.1:1", Options{AckTimeout: -1}},
	} {
		conn, dialErr := (&Dialer{Options: c.opts}).DialContext(t.Context(), c.network, c.address)
		assert.True(t, conn == nil, "a nil *Conn in an interface")
		_, listenErr := (&ListenConfig{Options: c.opts}).Listen(t.Context(), c.network, c.address)
		for _, err := range []error{dialErr, listenErr} {
			require.ErrorAs(t, err, new(*net.OpError))
			assert.ErrorContains(t, err, want)
			assert.Equal(t, c.opts != Options{}, errors.Is(err, uverbs.ErrInvalid), want)
		}
	}
}
