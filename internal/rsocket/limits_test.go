package rsocket

import (
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoWriteExceedsTheLargestMessage(t *testing.T) {
	const largest = 1000
	la, lb := newLinks(1<<20, 1<<20)
	a, b := la.start(t, Options{MaxMessage: largest}), lb.start(t, Options{})
	data := randomBytes(1, 1<<20)
	go func() {
		_, err := a.Write(data)
		assert.NoError(t, err)
		assert.NoError(t, a.CloseWrite())
	}()
	got, err := io.ReadAll(b)
	require.NoError(t, err)
	assert.Equal(t, data, got)
	assert.EqualValues(t, largest, la.largest)
}

func TestStuckWriteSaysWhy(t *testing.T) {
	for want, c := range map[Stall]struct {
		size int
		held bool
	}{StallAcknowledgement: {1000, true}, StallPeerBuffer: {1000, false}, StallCredits: {1, false}} {
		synctest.Test(t, func(t *testing.T) {
			a, _ := newPair(t, 8192, 8192)
			a.link.hold(c.held)
			require.NoError(t, a.SetWriteDeadline(time.Now().Add(time.Second)))
			result, sent := make(chan error), 0
			go func() {
				for {
					n, err := a.Write(make([]byte, c.size))
					if sent += n; err != nil {
						result <- err
						return
					}
				}
			}()
			synctest.Wait()
			assert.Equal(t, want, a.Stats().Stall)

			err := <-result
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			require.ErrorContains(t, err, want.String())
			assert.True(t, (&net.OpError{Err: err}).Timeout())
			stats := a.Stats()
			assert.Equal(t, NotStalled, stats.Stall)
			assert.EqualValues(t, sent, stats.BytesSent)
			assert.EqualValues(t, 1, stats.WriteWaits)
		})
	}
}

func TestCloseReadEndsReadsAndDropsData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newPair(t, 4096, 4096)
		read := make(chan error)
		go func() {
			_, err := a.Read(make([]byte, 1))
			read <- err
		}()
		synctest.Wait()
		require.NoError(t, a.CloseRead())
		require.Equal(t, io.EOF, <-read)

		// Each end writes many buffers before it reads, which only the dropping lets through.
		data := randomBytes(1, 100_000)
		go func() {
			_, err := a.Write(data)
			assert.NoError(t, err)
			assert.NoError(t, a.CloseWrite())
		}()
		_, err := b.Write(data)
		require.NoError(t, err)
		got, err := io.ReadAll(b)
		require.NoError(t, err)
		assert.Equal(t, data, got)

		require.NoError(t, a.Abort())
		assert.ErrorIs(t, a.CloseRead(), net.ErrClosed)
	})
}
