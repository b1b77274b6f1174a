//go:build amd64 || arm64

package kernel

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Sleep keeps its processor, so a collection relies on the runtime's signal to end it.
func TestSleepDoesNotHoldUpACollection(t *testing.T) {
	const limit = time.Minute
	silent, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	require.NoError(t, err)
	ch := &completionChannel{fd: silent, kick: -1}
	require.NoError(t, ch.open())

	sleeping, stop, stopped := make(chan struct{}), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		close(sleeping)
		for {
			ch.Sleep(limit)
			select {
			case <-stop:
				return
			default:
			}
		}
	}()
	start := time.Now()
	<-sleeping
	for range 10 {
		time.Sleep(time.Millisecond)
		runtime.GC()
		require.Less(t, time.Since(start), limit)
	}
	close(stop)
	require.NoError(t, ch.Close())
	<-stopped
}
