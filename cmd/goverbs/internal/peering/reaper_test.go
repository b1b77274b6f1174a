package peering

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWatchEndsSoonAfterTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 30 * time.Second
		r := NewReaper(nil, false)
		ctx, stop := r.Watch(t.Context(), timeout)
		defer stop()
		for range 3 {
			time.Sleep(timeout*2/3 + time.Millisecond)
			r.progress.Store(true)
		}
		last := time.Now()
		<-ctx.Done()
		assert.WithinRange(t, time.Now(), last.Add(timeout), last.Add(timeout*11/10))
	})
}
