package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/uverbs"
	"github.com/goverbs/goverbs/uverbstest"
)

// copyOver copies data over a fabric with a fault, and returns what has arrived and the errors of both sides.
func copyOver(t *testing.T, fault uverbstest.Fault, data []byte) (got []byte, sendErr, receiveErr error) {
	from, to := filepath.Join(t.TempDir(), "from"), filepath.Join(t.TempDir(), "to")
	require.NoError(t, os.WriteFile(from, data, 0o600))
	synctest.Test(t, func(t *testing.T) {
		fabric := uverbstest.New(t, uverbstest.Config{FailOnLeaks: true})
		sender, receiver := fabric.Host("192.0.2.1"), fabric.Host("192.0.2.2")
		fabric.Inject(fault)
		var wg sync.WaitGroup
		wg.Go(func() { receiveErr = receive(t.Context(), receiver, ":7471", to) })
		synctest.Wait()
		sendErr = send(t.Context(), sender, "192.0.2.2:7471", from)
		wg.Wait()
	})
	got, err := os.ReadFile(to)
	require.NoError(t, err)
	return got, sendErr, receiveErr
}

func TestCopy(t *testing.T) {
	data := bytes.Repeat([]byte("seven b"), 3*chunks*chunkSize/7)
	got, sendErr, receiveErr := copyOver(t, uverbstest.Fault{Drop: true, Attempts: 1, Chance: 0.2}, data)
	require.NoError(t, errors.Join(sendErr, receiveErr))
	assert.True(t, bytes.Equal(data, got))

	_, sendErr, receiveErr = copyOver(t, uverbstest.Fault{Op: uverbs.OpWriteImm, Nth: 6, Drop: true}, data)
	require.ErrorIs(t, sendErr, uverbs.ErrUnreachable)
	require.ErrorIs(t, receiveErr, rdmacm.ErrDisconnected)
}
