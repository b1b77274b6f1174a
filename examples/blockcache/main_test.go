package main

import (
	"bytes"
	"context"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goverbs/goverbs/transfer"
	"github.com/goverbs/goverbs/uverbstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFetch(t *testing.T) {
	fabric := uverbstest.New(t, uverbstest.Config{})
	server, err := transfer.New(transfer.Config{Host: fabric.Host("192.0.2.2", "198.51.100.2")})
	require.NoError(t, err)
	defer server.Close()
	data := []byte(strings.Repeat("a", blockSize) + strings.Repeat("b", blockSize))
	_, err = server.Expose("blocks", data, transfer.Read)
	require.NoError(t, err)

	client, err := transfer.New(transfer.Config{
		Host: fabric.Host("192.0.2.1", "198.51.100.1"), RequireRDMA: true, LinkTimeout: 10 * time.Millisecond,
		Dial: func(context.Context, string) (net.Conn, error) {
			ours, theirs := net.Pipe()
			go func() { _, _ = server.Connect(t.Context(), theirs) }() // The client learns of a failure.
			return ours, nil
		},
	})
	require.NoError(t, err)
	defer client.Close()

	fabric.PortDown("192.0.2.1")
	var got bytes.Buffer
	require.NoError(t, fetch(client, "server", []string{"1", "0"}, &got))
	assert.Equal(t, slices.Concat(data[blockSize:], data[:blockSize]), got.Bytes())
	assert.ErrorContains(t, fetch(client, "server", []string{"2"}, &got), "outside the segment")
}
