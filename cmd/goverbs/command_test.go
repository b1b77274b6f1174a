package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/peering"
)

func runLine(ctx context.Context, cmds []command, line string) (status int, stdout, stderr string) {
	var out, errOut strings.Builder
	status = run(ctx, cmds, strings.Fields(line), streams{strings.NewReader(""), &out, &errOut})
	return status, out.String(), errOut.String()
}

func echoCommand() command {
	return command{name: "echo", args: "[word]", maxArgs: 1, summary: "repeat a word",
		setup: func(fs *flag.FlagSet) action {
			n := fs.Int("n", 1, "how often")
			return func(ctx context.Context, args []string, std streams) error {
				if *n == 0 {
					return errors.New("nothing to do")
				}
				fmt.Fprint(std.out, *n, args)
				return ctx.Err()
			}
		}}
}

func TestCommandLine(t *testing.T) {
	for _, tc := range []struct {
		line        string
		status      int
		out, errOut string
	}{
		{"", exitUsage, "", "Commands:"},
		{"help", exitOK, "repeat a word", ""},
		{"help echo", exitOK, "Usage: goverbs echo [flags] [word]", ""},
		{"echo --help", exitOK, "how often", ""},
		{"help nope", exitUsage, "", `unknown command "nope"`},
		{"echo a -n 2", exitOK, "2 [a]", ""},
		{"echo -- -n", exitOK, "1 [-n]", ""},
		{"echo a b", exitUsage, "", `unexpected argument "b"`},
		{"echo -x", exitUsage, "", "goverbs help echo"},
		{"echo -n 0", exitFailure, "", "goverbs echo: nothing to do"},
	} {
		status, out, errOut := runLine(t.Context(), []command{echoCommand()}, tc.line)
		assert.Equal(t, tc.status, status, tc.line)
		assert.Contains(t, out, tc.out, tc.line)
		assert.Contains(t, errOut, tc.errOut, tc.line)
		assert.True(t, out == "" || errOut == "", "%q wrote to both streams", tc.line)
	}
}

func TestInterruptIsQuiet(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(signalError{syscall.SIGINT})
	status, _, errOut := runLine(ctx, []command{echoCommand()}, "echo")
	assert.Equal(t, 130, status)
	assert.Empty(t, errOut)
}

func TestEveryCommandHasHelp(t *testing.T) {
	for _, c := range commands() {
		status, out, _ := runLine(t.Context(), commands(), "help "+c.name)
		assert.Equal(t, exitOK, status)
		assert.Contains(t, out, "Usage: goverbs "+c.name)
	}
}

// An unset shell variable must not turn a client into a server.
func TestHostIsChecked(t *testing.T) {
	for host, good := range map[string]bool{"": false, "192.0.2.2:18515": false, "2001:db8::2": true, "node1": true} {
		err := finishPeerFlags(&peering.Options{TCPPort: 1, Timeout: 1}, []string{host}, 0)
		assert.Equal(t, good, err == nil, "%q: %v", host, err)
	}
}
