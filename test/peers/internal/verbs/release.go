package verbs

import (
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

var libraryName = regexp.MustCompile(`libibverbs\.so\.1\.\d+\.(\d+)\.\d+`)

// Release returns the version of rdma-core that is loaded, which is a part of the library's file name.
func Release(tb testing.TB) int {
	tb.Helper()
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(tb, err)
	name := libraryName.FindSubmatch(maps)
	require.NotNil(tb, name, "libibverbs is not loaded")
	release, err := strconv.Atoi(string(name[1]))
	require.NoError(tb, err)
	return release
}
