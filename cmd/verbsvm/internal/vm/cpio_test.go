package vm

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRAMDiskIsWholePagesWithParentsFirst(t *testing.T) {
	for size := range 9 {
		var disk ramDisk
		disk.file("/top/file", make([]byte, size))
		archive := disk.finish()
		assert.Zero(t, len(archive)%4096)
		assert.Equal(t, 110, bytes.Index(archive, []byte("top\x00")), "the directory follows the first header")
		assert.Zero(t, bytes.LastIndex(archive, []byte("070701"))%4, "headers are aligned")
	}
}
