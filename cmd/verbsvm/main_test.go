package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGoTestFlags(t *testing.T) {
	for _, c := range []struct {
		args     string
		timeout  time.Duration
		writable []string
	}{
		{"prog -timeout 1s", 10 * time.Minute, nil},
		{"x.test -test.timeout=30m0s", 30*time.Minute + 50*time.Second, nil},
		{"-timeout 1m x.test -test.timeout=30m0s", time.Minute, nil},
		{"x.test -test.timeout=0s", 0, nil},
		{"x.test -test.timeout=10m0s -test.bench=.", 0, nil},
		{"x.test -test.outputdir=/out", 10 * time.Minute, nil},
		{"x.test -test.outputdir=/out -test.cpuprofile=a/cpu -test.trace=/t/trace", 10 * time.Minute,
			[]string{"/out/a", "/t"}},
		{"-writable w x.test -test.testlogfile=/b/log -test.gocoverdir=/b/cover", 10 * time.Minute,
			[]string{"w", "/b", "/b/cover"}},
		{"x.test -test.fuzz=F", 10 * time.Minute, []string{"."}},
	} {
		config, err := parse(strings.Fields(c.args), io.Discard)
		require.NoError(t, err)
		assert.Equal(t, c.timeout, config.Timeout, c.args)
		assert.Equal(t, c.writable, config.Writable, c.args)
	}
}
