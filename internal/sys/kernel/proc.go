package kernel

import (
	"os"
	"strconv"
	"strings"
)

// PinnedBytes returns how much memory this process has pinned, or zero if the
// kernel does not say.
func PinnedBytes() uint64 { return procBytes("/proc/self/status", "VmPin:") }

// HugePageSize returns the size of the default huge page, or zero if there is none.
func HugePageSize() int { return int(procBytes("/proc/meminfo", "Hugepagesize:")) }

// procBytes reads a line of the form "Label:  123 kB".
func procBytes(path, label string) uint64 {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == label {
			kib, _ := strconv.ParseUint(fields[1], 10, 64)
			return kib << 10
		}
	}
	return 0
}

func readLine(path string) (string, error) {
	text, err := os.ReadFile(path)
	return strings.TrimSpace(string(text)), err
}
