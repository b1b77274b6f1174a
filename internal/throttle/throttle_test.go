package throttle

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestContextsHoldBehindAFullGate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, start := New(), time.Now()
		for range 10 * width {
			go func() { _ = gate.Do(t.Context(), func() error { time.Sleep(time.Minute); return nil }) }()
		}
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var calls atomic.Int32
		count := func() error { calls.Add(1); return io.EOF }

		require.ErrorIs(t, gate.Do(ctx, count), context.DeadlineExceeded)
		require.NoError(t, gate.Finish(ctx, count))
		assert.Equal(t, time.Second, time.Since(start))
		assert.Zero(t, calls.Load())

		time.Sleep(time.Hour)
		assert.EqualValues(t, 1, calls.Load(), "only what Finish was given is done later")
		require.ErrorIs(t, gate.Finish(t.Context(), count), io.EOF)
	})
}
