package pretend

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// writeSysfs makes the files by which libibverbs finds the device. The library
// reads SYSFS_PATH once, so every kernel of a process uses the same path.
func writeSysfs(tb testing.TB, d Device) {
	root := filepath.Join(os.TempDir(), fmt.Sprintf("goverbs-pretend-%d", os.Getpid()))
	require.NoError(tb, os.Mkdir(root, 0o700))
	tb.Cleanup(func() { require.NoError(tb, os.RemoveAll(root)) })
	tb.Setenv("SYSFS_PATH", root)

	device := "infiniband/" + d.Name
	for name, content := range map[string]string{
		"infiniband_verbs/abi_version":         "6",
		"infiniband_verbs/uverbs0/abi_version": "1",
		"infiniband_verbs/uverbs0/ibdev":       d.Name,
		"infiniband_verbs/uverbs0/dev":         deviceNumber,
		device + "/node_type":                  "1: CA",
		device + "/device/modalias":            fmt.Sprintf("pci:v%08Xd%08Xsv0", d.Vendor, d.Part),
	} {
		path := filepath.Join(root, "class", name)
		require.NoError(tb, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(tb, os.WriteFile(path, []byte(content+"\n"), 0o600))
	}
}
