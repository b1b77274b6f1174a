package main

import (
	"os"
	"path/filepath"
	"strings"
	"time"
)

// testFlags holds the -test.name=value arguments that go test gives a test binary.
type testFlags map[string]string

func parseTestFlags(args []string) testFlags {
	flags := testFlags{}
	for _, arg := range args {
		if rest, ok := strings.CutPrefix(arg, "-test."); ok {
			name, value, _ := strings.Cut(rest, "=")
			flags[name] = value
		}
	}
	return flags
}

// outputDirs returns the directories in which the test binary is to leave files.
func (f testFlags) outputDirs() []string {
	var dirs []string
	for _, name := range []string{"coverprofile", "cpuprofile", "memprofile", "blockprofile", "mutexprofile", "trace"} {
		if path := f[name]; filepath.IsAbs(path) {
			dirs = append(dirs, filepath.Dir(path))
		} else if path != "" {
			dirs = append(dirs, filepath.Dir(filepath.Join(f["outputdir"], path)))
		}
	}
	if path := f["testlogfile"]; path != "" {
		dirs = append(dirs, filepath.Dir(path))
	}
	if dir := f["gocoverdir"]; dir != "" {
		dirs = append(dirs, dir)
	}
	if value, ok := f["artifacts"]; ok && value != "false" {
		dirs = append(dirs, filepath.Clean(f["outputdir"]))
	}
	if f["fuzz"] != "" {
		dirs = append(dirs, ".") // for testdata/fuzz
		// go test names its cache of inputs before anything has made it.
		if dir := f["fuzzcachedir"]; dir != "" && os.MkdirAll(dir, 0o777) == nil {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// timeout returns a limit for the guest that lets the test's own expire first,
// because that one prints the goroutines.
func (f testFlags) timeout() (time.Duration, bool) {
	const grace = 50 * time.Second // go test itself waits a minute
	limit, err := time.ParseDuration(f["timeout"])
	if err != nil {
		return 0, false
	}
	if limit <= 0 || f["bench"] != "" || f["fuzz"] != "" { // the test's limit covers neither
		return 0, true
	}
	return limit + grace, true
}
