package main

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbstest"
)

func TestProbesAreAnsweredOrLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := uverbstest.New(t, uverbstest.Config{})
		a, b := fabric.Pair()
		var report strings.Builder
		near, nearErr := newProber(a, &report)
		far, farErr := newProber(b, io.Discard)
		require.NoError(t, errors.Join(nearErr, farErr))
		target, err := far.qp.Endpoint()
		require.NoError(t, err)
		go func() { _ = far.answer(t.Context()) }() // It ends with the test.

		fabric.Inject(uverbstest.Fault{From: uverbstest.AddrA, Nth: 1, Delay: *timeout * 3 / 2})
		fabric.Inject(uverbstest.Fault{From: uverbstest.AddrA, Nth: 2, Delay: *timeout * 3 / 4})
		require.NoError(t, errors.Join(near.probe(t.Context(), target), near.probe(t.Context(), target)))
		assert.Regexp(t, `^192.0.2.2 flow \w+: lost\n.*: answered in 75\d(\.\d+)?ms\n$`, report.String())
	})
}
