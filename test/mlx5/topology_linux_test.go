//go:build integration

package mlx5

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func TestTheCardIsFoundByItsPlace(t *testing.T) {
	h, _ := open(t)
	address := filepath.Base(rig.Must(os.Readlink("/sys/class/infiniband/" + deviceName + "/device"))(t))
	require.Equal(t, address, h.Dev.Info().PCIAddress)
	assert.Equal(t, deviceName, rig.Must(uverbs.DevicesNearPCI("00:00.0"))(t)[0].Name)
	assert.Equal(t, deviceName, rig.Must(uverbs.DevicesNearNode(0))(t)[0].Name)
	assert.Contains(t, guest.Run(t, guest.Binary(t, "goverbs"), "devices", "-near", "0"), address)
}
