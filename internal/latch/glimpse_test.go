package latch

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSeizeFailsAfterAnotherHolder(t *testing.T) {
	var l Lock
	stale, free := l.Glimpse()
	require.True(t, free)
	held := l.Lock()
	_, free = l.Glimpse()
	require.False(t, free)
	l.Unlock(held)
	require.False(t, l.Seize(stale))

	fresh, _ := l.Glimpse()
	require.True(t, l.Seize(fresh))
	require.Equal(t, fresh.Ticket(), l.Holder())
	l.Unlock(fresh.Ticket())
	l.Shut()
	_, free = l.Glimpse()
	require.False(t, free)
}

func TestSeizeFailsAfterShut(t *testing.T) {
	var l Lock
	stale, free := l.Glimpse()
	require.True(t, free)
	l.Retire()
	require.False(t, l.Seize(stale))
	require.Zero(t, l.Holder())
}
