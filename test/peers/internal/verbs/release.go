package verbs

import (
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

var libraryName = regexp.MustCompile(`libibverbs\.so\.1\.\d+\.(\d+)\.\d+`)

// NeedRelease skips the test if the rdma-core that is loaded is older than least. The reason completes
// the sentence "rdma-core N cannot judge: ...".
func NeedRelease(tb testing.TB, least int, reason string) {
	tb.Helper()
	if loaded := Release(tb); loaded < least {
		tb.Skipf("rdma-core %d cannot judge: %s; that needs version %d", loaded, reason, least)
	}
}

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
