//go:build integration

package mlx5

import (
	"os"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// udmabuf returns a dma-buf, and the memory file behind it.
func udmabuf(t *testing.T, size int) (dmabuf, memory *os.File) {
	const (
		create      = 0x40187542 // UDMABUF_CREATE
		closeOnExec = 1
	)
	memory = os.NewFile(uintptr(rig.Must(unix.MemfdCreate("dmabuf", unix.MFD_ALLOW_SEALING|unix.MFD_CLOEXEC))(t)),
		"memfd")
	t.Cleanup(func() { require.NoError(t, memory.Close()) })
	require.NoError(t, memory.Truncate(int64(size)))
	rig.Must(unix.FcntlInt(memory.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK))(t)
	driver := rig.Must(os.OpenFile("/dev/udmabuf", os.O_RDWR, 0))(t)
	defer driver.Close()
	request := struct {
		memfd, flags uint32
		offset, size uint64
	}{uint32(memory.Fd()), closeOnExec, 0, uint64(size)}
	fd, _, errno := unix.Syscall(unix.SYS_IOCTL, driver.Fd(), create, uintptr(unsafe.Pointer(&request)))
	require.Zero(t, errno)
	return os.NewFile(fd, "dma-buf"), memory
}

func TestDMABuf(t *testing.T) {
	const total, offset, size = 64 << 10, 4096 + 100, 20_000
	h, near := open(t)
	e := loop(h, uverbs.QPConfig{}, uverbs.ConnectOptions{})
	dmabuf, memory := udmabuf(t, total)
	rig.Refused(t, rig.Err(h.PD.RegisterDMABuf(memory, 0, size, 0)), uverbs.ErrInvalid, "dma-buf")
	rig.Refused(t, rig.Err(h.PD.RegisterDMABuf(dmabuf, offset, total, 0)), uverbs.ErrInvalid, "outside")
	mr := rig.Must(h.PD.RegisterDMABuf(dmabuf, offset, size, uverbs.AccessRemoteWrite))(t)
	require.NoError(t, dmabuf.Close())

	from, want, got := h.Filled(1, size, 0), make([]byte, total), make([]byte, total)
	e.Do(func(b uverbs.Batch) { b.Write(1, mr.Remote(), 0, from.Local()) })
	copy(want[offset:], from.Bytes())
	rig.Must(memory.ReadAt(got, 0))(t)
	rig.Same(t, want, got)

	rig.Must(memory.WriteAt(rig.Pattern(2, size), offset))(t)
	e.Do(func(b uverbs.Batch) { b.Write(2, near.Remote(), 0, mr.Local()) })
	rig.Same(t, rig.Pattern(2, size), near.Bytes()[:size])
}
