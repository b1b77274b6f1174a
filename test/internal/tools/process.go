// Package tools runs goverbs and the stock C tools from tests.
package tools

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/toolbox"
)

// Goverbs is the program name that stands for the toolbox.
const Goverbs = "goverbs"

const (
	patience     = 2 * time.Minute
	pollInterval = 20 * time.Millisecond
)

// Main turns the test binary into the toolbox if it was started as [Goverbs].
// Call it first in TestMain.
func Main() {
	if os.Args[0] == Goverbs {
		toolbox.Main()
	}
}

// Command is exec.Command, but knows [Goverbs].
func Command(tb testing.TB, program string, args ...string) *exec.Cmd {
	tb.Helper()
	if program != Goverbs {
		return exec.CommandContext(tb.Context(), program, args...)
	}
	require.NotEqual(tb, Goverbs, os.Args[0], "TestMain must call tools.Main")
	self, err := os.Executable()
	require.NoError(tb, err)
	cmd := exec.CommandContext(tb.Context(), self, args...)
	cmd.Args[0] = Goverbs
	return cmd
}

// A Process is a running program. It is killed when the test ends.
type Process struct {
	tb             testing.TB
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	done           chan struct{}
}

// Start starts a program.
func Start(tb testing.TB, program string, args ...string) *Process {
	tb.Helper()
	return StartCommand(tb, Command(tb, program, args...))
}

// StartCommand starts what [Command] has returned.
func StartCommand(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	p := &Process{tb: tb, cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	require.NoError(tb, cmd.Start())
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // the status is in ProcessState
	}()
	tb.Cleanup(func() {
		<-p.done
		if tb.Failed() {
			tb.Logf("%q: %v\n%s", cmd.Args, cmd.ProcessState, p.Output())
		}
	})
	return p
}

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Output returns the standard output so far, followed by the standard error.
func (p *Process) Output() string { return p.Stdout() + p.stderr.String() }

// Signal sends a signal.
func (p *Process) Signal(sig os.Signal) {
	p.tb.Helper()
	require.NoError(p.tb, p.cmd.Process.Signal(sig))
}

// Wait returns the exit status, or -1 after death by a signal.
func (p *Process) Wait() int {
	p.tb.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.tb.Fatalf("%q is still running", p.cmd.Args)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Succeed requires exit status 0, and returns the standard output.
func (p *Process) Succeed() string {
	p.tb.Helper()
	require.Zero(p.tb, p.Wait(), "exit status of %q", p.cmd.Args)
	return p.Stdout()
}

// AwaitOutput waits until the process has printed text.
func (p *Process) AwaitOutput(text string) {
	p.tb.Helper()
	p.await(fmt.Sprintf("print %q", text), func() bool { return strings.Contains(p.Output(), text) })
}

// AwaitListener waits until a TCP port is listened on. It does not connect,
// because the stock servers accept only once.
func (p *Process) AwaitListener(port int) {
	p.tb.Helper()
	const listening = "0A"
	p.await(fmt.Sprint("listen on port ", port), func() bool {
		return slices.ContainsFunc([]string{"/proc/net/tcp", "/proc/net/tcp6"}, func(name string) bool {
			table, err := os.ReadFile(name)
			require.True(p.tb, err == nil || errors.Is(err, os.ErrNotExist), "%v", err)
			for line := range strings.Lines(string(table)) {
				f := strings.Fields(line)
				if len(f) > 3 && strings.HasSuffix(f[1], fmt.Sprintf(":%04X", port)) && f[3] == listening {
					return true
				}
			}
			return false
		})
	})
}

func (p *Process) await(what string, happened func() bool) {
	p.tb.Helper()
	deadline := time.After(patience)
	for !happened() {
		select {
		case <-time.After(pollInterval):
		case <-p.done:
			require.True(p.tb, happened(), "%q ended and did not %s", p.cmd.Args, what)
		case <-deadline:
			p.tb.Fatalf("%q did not %s", p.cmd.Args, what)
		}
	}
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
