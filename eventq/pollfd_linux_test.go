package eventq_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/eventq"
)

func TestFdFollowsTheQueue(t *testing.T) {
	q, src := newQueue(t, 1)
	require.NoError(t, src.Write(1))
	fd, err := q.Fd()
	require.NoError(t, err)
	poll := func() int16 {
		fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		for {
			if _, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
				require.NoError(t, err)
				return fds[0].Revents
			}
		}
	}
	assert.EqualValues(t, unix.POLLIN, poll(), "an event from before the descriptor")

	require.ErrorIs(t, src.Write(2), eventq.ErrFull)
	_, err = q.Read()
	require.NoError(t, err)
	assert.EqualValues(t, unix.POLLIN, poll(), "the overflow is still unread")
	_, err = q.Read()
	require.ErrorIs(t, err, eventq.ErrOverflow)
	assert.Zero(t, poll())

	require.NoError(t, q.Write(3))
	assert.EqualValues(t, unix.POLLIN, poll())
	require.NoError(t, errors.Join(src.Close(), q.Close()))
	assert.EqualValues(t, unix.POLLNVAL, poll())
}
