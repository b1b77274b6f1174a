package pretend

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// writeSysfs makes the files that libibverbs reads beside netlink. The library
// reads SYSFS_PATH once, so every kernel of a process uses the same path.
func writeSysfs(tb testing.TB, d Device) {
	root := filepath.Join(os.TempDir(), fmt.Sprintf("goverbs-pretend-%d", os.Getpid()))
	require.NoError(tb, os.Mkdir(root, 0o700))
	tb.Cleanup(func() { require.NoError(tb, os.RemoveAll(root)) })
	tb.Setenv("SYSFS_PATH", root)

	for name, content := range map[string]string{
		"device/modalias": fmt.Sprintf("pci:v%08Xd%08Xsv0", d.Vendor, d.Part),
		"ports/1/pkeys/0": "0xffff",
	} {
		path := filepath.Join(root, "class/infiniband", d.Name, name)
		require.NoError(tb, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(tb, os.WriteFile(path, []byte(content+"\n"), 0o600))
	}
}
