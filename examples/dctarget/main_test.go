package main

import (
	"bytes"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
	"github.com/goverbs/goverbs/uverbstest"
)

func TestFetch(t *testing.T) {
	fabric := uverbstest.New(t, uverbstest.Config{})
	path, client := filepath.Join(t.TempDir(), "object"), fabric.Host("192.0.2.1")
	require.NoError(t, os.WriteFile(path, []byte("the object"), 0o600))
	server := httptest.NewServer(object{fabric.Host("192.0.2.2"), path})
	defer server.Close()

	var got bytes.Buffer
	require.NoError(t, fetch(client, server.URL, &got))
	assert.Equal(t, "the object", got.String())

	fabric.Inject(uverbstest.Fault{Op: uverbs.OpWrite, Status: uverbs.StatusRemoteAccess})
	assert.ErrorContains(t, fetch(client, server.URL, &got), "remote access error")
}
