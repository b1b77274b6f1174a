package guest

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// leakPatience is how long a goroutine or the kernel may take to let go.
const leakPatience = 20 * time.Second

// CheckLeaks fails the test if it ends with a descriptor, a device or shared
// mapping, a goroutine, pinned memory or a kernel RDMA object that it did not
// start with. Call it first, in a test that runs alone. Leaks whose description
// (for a goroutine, its stack) contains one of the allowed strings do not count.
func CheckLeaks(tb testing.TB, allowed ...string) {
	tb.Helper()
	before := TakeCensus(tb)
	tb.Cleanup(func() {
		tb.Helper()
		var leaks []string
		if !tb.Failed() && !within(leakPatience, func() bool {
			leaks = TakeCensus(tb).Since(before, allowed...)
			return len(leaks) == 0
		}) {
			tb.Errorf("leaked:\n%s", strings.Join(leaks, "\n"))
		}
	})
}

// Census counts what the process holds, and the RDMA objects of all processes.
type Census struct {
	counts map[string]uint64
	stacks map[string]string
}

// TakeCensus counts now.
func TakeCensus(tb testing.TB) Census {
	tb.Helper()
	c := Census{map[string]uint64{}, map[string]string{}}
	c.countMemory(tb) // first, as opening a file starts the runtime's poller
	c.countDescriptors(tb)
	c.countGoroutines()
	objects, err := KernelObjects()
	require.NoError(tb, err)
	for name, n := range objects {
		c.counts["kernel objects: "+name] = n
	}
	return c
}

// Since describes whatever there is more of than before, but for the allowed.
func (c Census) Since(before Census, allowed ...string) []string {
	var grown []string
	for name, n := range c.counts {
		text := fmt.Sprintf("%s: %d, was %d%s", name, n, before.counts[name], c.stacks[name])
		if n > before.counts[name] &&
			!slices.ContainsFunc(allowed, func(s string) bool { return strings.Contains(text, s) }) {
			grown = append(grown, text)
		}
	}
	slices.Sort(grown)
	return grown
}

// PinnedKiB returns how much of the process's memory is pinned for devices.
func PinnedKiB(tb testing.TB) (n uint64) {
	tb.Helper()
	_, rest, _ := strings.Cut(readFile(tb, "/proc/self/status"), "VmPin:")
	_, err := fmt.Sscan(rest, &n)
	require.NoError(tb, err)
	return n
}

// Anonymous private mappings cannot be told from the runtime's own.
var watchedMapping = regexp.MustCompile(`(?m)^([0-9a-f]+)-([0-9a-f]+) \S+ \S+ \S+ \S+ +(/dev/.*|/memfd:.*|/anon_hugepage.*|/dmabuf.*|anon_inode:.*)$`)

func (c Census) countMemory(tb testing.TB) {
	tb.Helper()
	c.counts["pinned KiB"] = PinnedKiB(tb)
	for _, match := range watchedMapping.FindAllStringSubmatch(readFile(tb, "/proc/self/maps"), -1) {
		var start, end uint64
		_, err := fmt.Sscanf(match[1]+" "+match[2], "%x %x", &start, &end)
		require.NoError(tb, err)
		c.counts["mapped bytes of "+match[3]] += end - start
	}
}

func (c Census) countDescriptors(tb testing.TB) {
	tb.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(tb, err)
	for _, entry := range entries {
		if target, err := os.Readlink("/proc/self/fd/" + entry.Name()); err == nil { // the listing's own is closed by now
			c.counts["descriptors of "+target]++
		}
	}
}

func (c Census) countGoroutines() {
	buffer := make([]byte, 32<<10)
	n := runtime.Stack(buffer, true)
	for ; n == len(buffer); n = runtime.Stack(buffer, true) {
		buffer = make([]byte, 4*len(buffer))
	}
	for stack := range strings.SplitSeq(string(buffer[:n]), "\n\n") {
		if name, _, _ := strings.Cut(stack, " ["); !slices.ContainsFunc(runtimeCreators,
			func(s string) bool { return strings.Contains(stack, s) }) {
			c.counts[name], c.stacks[name] = 1, "\n"+stack
		}
	}
}

var runtimeCreators = []string{"created by testing.", "created by runtime.", "created by os/signal."}
