package vm

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func bzImage(release, payload string) []byte {
	image := make([]byte, 3*sectorSize)
	image[bzSetupSectors] = 2
	copy(image[bzMagic:], "HdrS")
	binary.LittleEndian.PutUint16(image[bzVersion:], sectorSize)
	copy(image[2*sectorSize:], release+" (builder) #1")
	binary.LittleEndian.PutUint32(image[bzPayloadLength:], uint32(len(payload)+4))
	return slices.Concat(image, []byte(payload+"size"))
}

func writeFiles(t *testing.T, files map[string]string) string {
	t.Helper()
	root, err := realPath(t.TempDir())
	require.NoError(t, err)
	for name, text := range files {
		path := filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
	return root
}

func TestUserKernelFindsItsModules(t *testing.T) {
	root := writeFiles(t, map[string]string{
		"boot/bzImage":                      string(bzImage("6.9.1-own", "")),
		"boot/vmlinuz-6.9.1-own":            "an arm64 image declares no release",
		"boot/vmlinuz-6.9.2-own":            "and this one has no modules",
		"lib/modules/6.9.1-own/modules.dep": "",
	})
	for _, image := range []string{"boot/bzImage", "boot/vmlinuz-6.9.1-own"} {
		k, err := userKernel(filepath.Join(root, image), "")
		require.NoError(t, err)
		assert.Equal(t, filepath.Join(root, "lib/modules/6.9.1-own"), k.modules)
	}
	_, err := userKernel(filepath.Join(root, "boot/vmlinuz-6.9.2-own"), "")
	assert.ErrorContains(t, err, "-modules")
}

func TestLoadOrder(t *testing.T) {
	k := Kernel{modules: writeFiles(t, map[string]string{
		"modules.dep": "k/top-a.ko.xz: k/middle.ko k/base.ko\nk/other.ko: k/base.ko\nk/middle.ko: " +
			"k/base.ko\nk/base.ko:\n",
		"modules.builtin": "k/inside.ko\n",
	})}
	order, err := k.loadOrder([]string{"inside", "top_a", "absent?", "other"})
	require.NoError(t, err)
	for i, path := range order {
		order[i] = moduleName(path)
	}
	assert.Equal(t, []string{"base", "middle", "top_a", "other"}, order)
	_, err = k.loadOrder([]string{"absent"})
	assert.ErrorContains(t, err, "no module absent")
}

func TestUnpackImage(t *testing.T) {
	image := bzImage("6.9", "\x7fELF kernel")
	assert.Equal(t, "\x7fELF kernel", string(unpackImage(t.Context(), image)))
	truncated := image[:len(image)-8]
	assert.Equal(t, truncated, unpackImage(t.Context(), truncated))
}

func FuzzImage(f *testing.F) {
	f.Add(bzImage("6.9", "\x7fELF"))
	f.Add(bzImage("6.9", "")[:bzHeaderEnd])
	f.Fuzz(func(t *testing.T, image []byte) {
		assert.Contains(t, string(image), imageRelease(image))
		assert.Equal(t, len(image) == 0, len(unpackImage(t.Context(), image)) == 0)
	})
}
