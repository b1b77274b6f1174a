package vm

import (
	"bytes"
	"context"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzCopyUntil(f *testing.F) {
	for _, seed := range []string{"", "plain", "a\x00ENDb", "\x00EN\x00END", "cut short\x00EN", "\x00\x00\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		end := []byte("\x00END")
		want, _, wantFound := bytes.Cut(stream, end)
		for _, src := range []io.Reader{bytes.NewReader(stream), iotest.OneByteReader(bytes.NewReader(stream))} {
			var got bytes.Buffer
			found, err := copyUntil(&got, src, end)
			require.NoError(t, err)
			assert.Equal(t, wantFound, found)
			assert.Equal(t, string(want), got.String())
		}
	})
}

func readConsole(text string) *console {
	c := newConsole("M")
	c.read(strings.NewReader(text), nil)
	return c
}

func TestVerdict(t *testing.T) {
	const ready, exit = "[ 4.1] M ready\r\n", "[ 5.2] M exit 7\r\n"
	for name, c := range map[string]struct {
		console     string
		cause, want error
	}{
		"success":        {ready + "DEBUG: harmless\n" + exit, nil, nil},
		"warning":        {ready + "WARNING: CPU: 0 PID: 1 at x.c:1 f+0x1/0x2\n" + exit, nil, nil},
		"silence":        {"", nil, ErrBoot},
		"set-up failure": {"mount: no such device\nM failed\n", nil, ErrBoot},
		"power off":      {ready + "reboot: Power down\n", nil, ErrStopped},
		"x86 oops":       {ready + "Oops: 0002 [#1] PREEMPT SMP NOPTI\n" + exit, nil, ErrKernel},
		"arm64 oops":     {ready + "Internal error: Oops: 0000000096000044 [#1] SMP\n", nil, ErrKernel},
		"BUG_ON":         {ready + "kernel BUG at mm/slub.c:1!\n", nil, ErrKernel},
		"hang":           {ready + "INFO: task rdma:99 blocked\n", ErrHang, ErrHang},
		"hang after bug": {ready + "BUG: Bad page state\n", ErrHang, ErrKernel},
		"cancelled":      {ready, context.Canceled, context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			con := readConsole(c.console)
			err := con.verdict(c.cause)
			require.ErrorIs(t, err, c.want)
			if err == nil {
				assert.Equal(t, 7, con.status)
				assert.Equal(t, name == "warning", con.warning != nil)
			}
		})
	}
}

func TestFloodDoesNotPushOutTheFailure(t *testing.T) {
	flood := strings.Repeat("noise\n", 1000)
	con := readConsole(flood + "before\nBUG: it\nafter\n" + flood)
	assert.ErrorContains(t, con.verdict(nil), "before\nBUG: it\nafter\n")
	assert.LessOrEqual(t, len(con.lines), 2*consoleLines)
}
