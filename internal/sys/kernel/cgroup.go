package kernel

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/goverbs/goverbs/internal/driver"
)

// Quotas is [driver.Host.Quotas]. A container may not see the groups above its own.
func Quotas(n driver.Node) []driver.Quota { return quotas(os.DirFS("/"), currentName(n)) }

func quotas(root fs.FS, device string) (found []driver.Quota) {
	mount, group := findCgroup(root)
	for ; mount != ""; group = path.Dir(group) {
		limits := readCounts(root, path.Join(mount, group, "rdma.max"), device)
		used := readCounts(root, path.Join(mount, group, "rdma.current"), device)
		for _, resource := range slices.Sorted(maps.Keys(limits)) {
			found = append(found,
				driver.Quota{Group: group, Resource: resource, Used: used[resource], Max: limits[resource]})
		}
		if group == "/" {
			break
		}
	}
	return found
}

// findCgroup returns where the rdma controller is mounted, and the process's group below that. A hierarchy of version 1
// that has the controller comes before the one of version 2.
func findCgroup(root fs.FS) (mount, group string) {
	hasRDMA := func(list string) bool { return slices.Contains(strings.Split(list, ","), "rdma") }
	kind := "cgroup2"
	for _, f := range readFields(root, "proc/self/cgroup", ":") {
		if len(f) >= 3 && (hasRDMA(f[1]) || f[1] == "" && kind == "cgroup2") {
			group = strings.Join(f[2:], ":")
			if f[1] != "" {
				kind = "cgroup"
			}
		}
	}
	const rootField, pointField, fewest = 3, 4, 10
	for _, f := range readFields(root, "proc/self/mountinfo", " ") {
		if n := len(f); n >= fewest && f[n-3] == kind && (kind == "cgroup2" || hasRDMA(f[n-1])) {
			return "." + f[pointField], path.Join("/", strings.TrimPrefix(group, f[rootField]))
		}
	}
	return "", ""
}

// readCounts reads a device's line of the form "rxe0 hca_handle=2 hca_object=max", and leaves out what is "max".
func readCounts(root fs.FS, name, device string) map[string]int {
	counts := map[string]int{}
	for _, line := range readFields(root, name, " ") {
		for _, field := range line {
			resource, value, _ := strings.Cut(field, "=")
			if n, err := strconv.Atoi(value); err == nil && line[0] == device {
				counts[resource] = n
			}
		}
	}
	return counts
}

// readFields splits each line of a file. One that cannot be read has none.
func readFields(root fs.FS, name, separator string) (lines [][]string) {
	text, _ := fs.ReadFile(root, name)
	for line := range strings.Lines(string(text)) {
		lines = append(lines, strings.Split(strings.TrimSpace(line), separator))
	}
	return lines
}
