//go:build amd64 || arm64

package kernel

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
)

func withoutNetlink(t *testing.T, files map[string]string) host {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text+"\n"), 0o600))
	}
	return host{sysfs: root, dev: filepath.Join(root, "dev"),
		netlink: func() ([]driver.Node, error) { return nil, syscall.EPERM }}
}

func TestSysfsWithoutRDMA(t *testing.T) {
	nodes, err := withoutNetlink(t, nil).Nodes()
	require.NoError(t, err)
	assert.Empty(t, nodes)
}

func TestSysfsGivesEachDeviceItsOwnReason(t *testing.T) {
	nodes, err := withoutNetlink(t, map[string]string{
		"class/infiniband_verbs/abi_version":   "6",
		"class/infiniband_verbs/uverbs0/ibdev": "mlx5_10",
		"class/infiniband_verbs/uverbs1/ibdev": "mlx5_2",
		"class/infiniband/mlx5_10/node_guid":   "0002:c903:0000:00ab",
		"class/infiniband/mlx5_2/node_guid":    "",
		"class/infiniband/rxe0/node_guid":      "",
		"dev/uverbs1":                          "a file that knows no ioctl",
	}).Nodes()
	require.NoError(t, err)
	require.Len(t, nodes, 3)
	assert.Equal(t, []string{"mlx5_2", "mlx5_10", "rxe0"}, []string{nodes[0].Name, nodes[1].Name, nodes[2].Name})
	require.ErrorIs(t, nodes[0].Err, syscall.ENOTTY)
	require.ErrorIs(t, nodes[1].Err, fs.ErrNotExist)
	require.ErrorIs(t, nodes[2].Err, errNoUverbs)
	assert.Equal(t, uint64(0x0002c903000000ab), nodes[1].GUID)
}
