//go:build amd64 || arm64

package kernel

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
)

func TestTopology(t *testing.T) {
	const card = "pci0000:3a/0000:3a:00.0/0000:3b:00.1"
	root := t.TempDir()
	for name, text := range map[string]string{
		"devices/" + card + "/numa_node": "8\n", "devices/" + card + "/infiniband/mlx5_1/uevent": "",
		"devices/" + card + "/net/eth1/uevent": "",
		"class/infiniband/rxe0/parent":         "eth1\n", "class/net/.keep": "", "bus/pci/devices/.keep": "",
		"devices/system/node/node8/distance": "20 10 40\n", "devices/system/node/online": "",
		"devices/system/node/node0/distance": "", "devices/system/node/node10/distance": "",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(root+"/"+name), 0o700))
		require.NoError(t, os.WriteFile(root+"/"+name, []byte(text), 0o600))
	}
	for link, target := range map[string]string{
		"class/infiniband/mlx5_1": "/infiniband/mlx5_1", "class/net/eth1": "/net/eth1",
		"bus/pci/devices/0000:3b:00.1": "",
	} {
		require.NoError(t, os.Symlink(root+"/devices/"+card+target, root+"/"+link))
	}
	sysfs, want := Topology(root), driver.Location{PCIPath: card, NUMANode: 8, HasNUMANode: true}
	assert.Equal(t, want, sysfs.locateDevice("mlx5_1"))
	assert.Equal(t, want, sysfs.locateDevice("rxe0"))
	assert.Zero(t, sysfs.locateDevice("other"))
	got, err := sysfs.Locate("0000:3b:00.1")
	require.NoError(t, err)
	assert.Equal(t, want, got)
	distances, err := sysfs.Distances(8)
	require.NoError(t, err)
	assert.Equal(t, map[int]int{0: 20, 8: 10, 10: 40}, distances)
}
