package main

import (
	"bytes"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
	"github.com/goverbs/goverbs/uverbstest"
)

func TestPiecesEndInAnyOrder(t *testing.T) {
	a, b := uverbstest.New(t, uverbstest.Config{Model: uverbstest.EFA}).Pair()
	client, clientErr := newHost(a)
	server, serverErr := newHost(b)
	require.NoError(t, errors.Join(clientErr, serverErr))
	data := bytes.Repeat([]byte("seven b"), 2*depth*pieceSize/7)
	from, fromErr := server.pd.Register(data, uverbs.AccessRemoteRead)
	to, toErr := client.pd.Alloc(len(data), uverbs.AccessLocalWrite)
	there, thereErr := client.pd.CreateAH(server.endpoint.Path())
	back, backErr := server.pd.CreateAH(client.endpoint.Path())
	require.NoError(t, errors.Join(fromErr, toErr, thereErr, backErr))

	require.NoError(t, client.read(t.Context(), server.endpoint.Dest(there), from.Remote(), to))
	assert.True(t, bytes.Equal(data, to.Bytes()))

	require.NoError(t, back.Close())
	assert.Error(t, client.read(t.Context(), server.endpoint.Dest(there), from.Remote(), to),
		"the server has no handle to the client")
}
