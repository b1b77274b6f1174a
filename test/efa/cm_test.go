//go:build integration && linux

package efa

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/uverbs"
)

func TestTheConnectionManagerIsNotSupported(t *testing.T) {
	const address = "127.0.0.1:7471"
	assert.ErrorIs(t, errOf(rdmacm.Resolve(t.Context(), address, rdmacm.Config{})), uverbs.ErrNotSupported)
	assert.ErrorIs(t, errOf(rdmacm.Listen(t.Context(), address, rdmacm.Config{})), uverbs.ErrNotSupported)
	assert.ErrorIs(t, errOf(rdmacm.Listen(t.Context(), ":7471", rdmacm.Config{})), uverbs.ErrNotSupported)
	assert.ErrorIs(t, errOf(rdmanet.Listen("tcp", ":7472")), uverbs.ErrNotSupported)
}
