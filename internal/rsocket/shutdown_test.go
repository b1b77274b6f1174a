package rsocket

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// startShutdown returns once Shutdown has blocked or ended.
func startShutdown(ctx context.Context, s end) <-chan error {
	result := make(chan error, 1)
	go func() { result <- s.Shutdown(ctx) }()
	synctest.Wait()
	return result
}

func TestShutdownReportsHowThePeerEnded(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(end) error
		want error
	}{
		"Close":    {end.Close, nil},
		"Shutdown": {func(s end) error { return s.Shutdown(context.Background()) }, nil},
		"Abort":    {end.Abort, errFlushed},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, b := newPair(t, 4096, 4096)
				require.NoError(t, b.CloseWrite())
				_, err := a.Write([]byte("last"))
				require.NoError(t, err)
				result := startShutdown(t.Context(), a)
				got, err := io.ReadAll(b)
				require.NoError(t, err)
				assert.Equal(t, "last", string(got))
				synctest.Wait()
				require.Empty(t, result, "the peer has not closed yet")

				require.NoError(t, tc.end(b))
				require.ErrorIs(t, <-result, tc.want)
				assert.Equal(t, 1, a.link.closeCalls)
			})
		})
	}
}

func TestShutdownCanBeInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := newPair(t, 4096, 4096)
		ctx, cancel := context.WithCancel(t.Context())
		result := startShutdown(ctx, a)
		cancel()
		require.ErrorIs(t, <-result, context.Canceled)
		assert.Equal(t, 1, a.link.closeCalls)
		require.ErrorIs(t, a.Shutdown(t.Context()), net.ErrClosed)

		a, _ = newPair(t, 4096, 4096)
		result = startShutdown(t.Context(), a)
		require.NoError(t, a.Close())
		require.ErrorIs(t, <-result, net.ErrClosed)
	})
}

func TestShutdownDoesNotWaitForAPeerThatIsNotExtended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link, other := newLinks(4096, 4096)
		hello := other.mem.Hello()
		hello.Extended = false
		require.NoError(t, New(link, link.mem, hello, Options{Linger: patience}).Shutdown(t.Context()))
	})
}

func TestShutdownDoesNotLingerPastItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := newPair(t, 4096, 4096)
		a.peer.Extended = false
		a.link.hold(true)
		_, err := a.Write([]byte("held"))
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		result := startShutdown(ctx, a)
		cancel()
		require.ErrorIs(t, <-result, context.Canceled)
	})
}
