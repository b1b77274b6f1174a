package guest

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Nobody is the user and group that has no privileges.
const Nobody = 65534

// childVariable holds the name of the test that a child was started for.
const childVariable = "GOVERBS_TEST_CHILD"

// Child describes a second process that runs the current test.
type Child struct {
	UID     int            // also the group; zero stays root
	Rlimits map[int]uint64 // by resource, such as unix.RLIMIT_MEMLOCK
	Env     []string       // added to the parent's
}

// Is reports whether this process is the child of t, and if so takes on the
// limits and the user. The test then plays the child's part.
func (c Child) Is(t *testing.T) bool {
	t.Helper()
	if os.Getenv(childVariable) != t.Name() {
		return false
	}
	for resource, limit := range c.Rlimits {
		require.NoError(t, unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: limit}))
	}
	if c.UID != 0 {
		require.NoError(t, syscall.Setgroups(nil))
		require.NoError(t, syscall.Setgid(c.UID))
		require.NoError(t, syscall.Setuid(c.UID))
		// As after an exec by that user, who may then read /proc/self.
		require.NoError(t, unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
	}
	return true
}

// Start runs the current test again in a child, for which [Child.Is] is true.
func (c Child) Start(t *testing.T) *Process {
	t.Helper()
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	cmd := exec.CommandContext(context.Background(), "/proc/self/exe", "-test.v",
		"-test.run="+strings.Join(levels, "/"))
	cmd.Env = append(append(os.Environ(), c.Env...), childVariable+"="+t.Name())
	return StartCommand(t, cmd)
}

// Run calls body in a child, and fails the test if it fails there. The body may
// take as long as any test: only the timeout of the whole run bounds it.
func (c Child) Run(t *testing.T, body func()) {
	t.Helper()
	if c.Is(t) {
		body()
		return
	}
	child := c.Start(t)
	<-child.exited
	require.Contains(t, child.Wait(), "--- PASS: "+t.Name()+" ")
}
