package pci

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const testRAM = 4096

// words encodes little-endian 32-bit values.
func words(values ...uint32) (b []byte) {
	for _, v := range values {
		b = le.AppendUint32(b, v)
	}
	return b
}

// A client plays QEMU's end of a link.
type client struct {
	*net.UnixConn
	t *testing.T
}

func newClient(t *testing.T, conn net.Conn, err error) client {
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return client{conn.(*net.UnixConn), t}
}

func (c client) send(message []byte, files ...*os.File) {
	var rights []byte
	for _, f := range files {
		rights = unix.UnixRights(int(f.Fd()))
	}
	_, _, err := c.WriteMsgUnix(message, rights, nil)
	require.NoError(c.t, err)
}

func (c client) read(n int) []byte {
	b := make([]byte, n)
	_, err := io.ReadFull(c, b)
	require.NoError(c.t, err)
	return b
}

func (c client) proxy(command uint32, body ...uint32) uint64 {
	c.send(slices.Concat(words(command, 0, uint32(4*len(body)), 0), words(body...)))
	return le.Uint64(c.read(headerSize + 8)[headerSize:])
}

func (c client) vfio(command uint32, body []byte, files ...*os.File) (reply []byte, errno uint32) {
	c.send(slices.Concat(words(command<<16, uint32(headerSize+len(body)), 0, 0), body), files...)
	head := c.read(headerSize)
	return c.read(int(le.Uint32(head[4:])) - headerSize), le.Uint32(head[12:])
}

func newRAM(t *testing.T) *os.File {
	ram, err := os.Create(filepath.Join(t.TempDir(), "ram"))
	require.NoError(t, err)
	t.Cleanup(func() { ram.Close() })
	require.NoError(t, ram.Truncate(testRAM))
	return ram
}

func assertStored(t *testing.T, ram *os.File) {
	all, err := os.ReadFile(ram.Name())
	require.NoError(t, err)
	assert.Equal(t, words(0xcafe), all[0x40:0x44])
}

func TestProxy(t *testing.T) {
	qemu := &exec.Cmd{}
	link, err := Attach(qemu, Proxy, &probe{})
	require.NoError(t, err)
	assert.Subset(t, qemu.Args, []string{"socket,id=qtest,fd=3", "x-pci-proxy-dev,id=model0,fd=4"})
	conn, err := net.FileConn(qemu.ExtraFiles[0])
	qtest := newClient(t, conn, err)
	conn, err = net.FileConn(qemu.ExtraFiles[1])
	c := newClient(t, conn, err)
	link.Started()

	ram, table := newRAM(t), make([]byte, proxyMaxBody)
	le.PutUint64(table[8*proxyRegions:], testRAM)
	c.send(slices.Concat(words(proxySyncMemory, 0, proxyMaxBody, 0), table), ram)
	c.proxy(proxyConfigWrite, regBAR0, 0xc0000000, 4)
	c.proxy(proxyConfigWrite, regBAR0+8, 0xc0010000, 4)
	c.proxy(proxyConfigWrite, regMSIX, msixEnable, 4)
	c.proxy(proxyBARWrite, 0xc0002010, 0, 0xfee00000, 0, 8)
	c.proxy(proxyBARWrite, 0xc0002018, 0, 0x31, 0, 8)
	assert.EqualValues(t, 0x1234, c.proxy(proxyConfigRead, regID, 0, 2))
	assert.EqualValues(t, 2<<24|0x40, c.proxy(proxyBARRead, 0xc0010040, 0, 0, 0, 4))

	c.proxy(proxyBARWrite, 0xc0010040, 0, 0xcafe, 0, 4)
	assertStored(t, ram)
	line, err := bufio.NewReader(qtest).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "writel 0xfee00000 0x31\n", line)

	c.proxy(proxyBARWrite, 0xc0010000+testRAM, 0, 0, 0, 4)
	assert.ErrorIs(t, link.Close(), ErrViolation)
}

func TestVFIOUser(t *testing.T) {
	qemu := &exec.Cmd{}
	link, err := Attach(qemu, VFIOUser, &probe{})
	require.NoError(t, err)
	var device struct{ Socket struct{ Path string } }
	require.NoError(t, json.Unmarshal([]byte(qemu.Args[1]), &device))
	conn, err := net.Dial("unix", device.Socket.Path)
	c := newClient(t, conn, err)

	reply, _ := c.vfio(vfioVersion, words(0))
	assert.Contains(t, string(reply), "max_msg_fds")
	reply, _ = c.vfio(vfioRegionInfo, words(32, 0, 2, 0, 0, 0, 0, 0))
	assert.Equal(t, words(32, vfioReadWrite, 2, 0, 0x10000, 0, 0, 0), reply)
	reply, _ = c.vfio(vfioRegionRead, words(regID, 0, vfioConfigRegion, 4))
	assert.Equal(t, words(0x56781234), reply[vfioAccessSize:])
	_, errno := c.vfio(vfioRegionRead, words(0x10000, 0, 2, 4))
	assert.EqualValues(t, vfioInvalid, errno)

	ram := newRAM(t)
	interrupts, eventfd, err := os.Pipe()
	require.NoError(t, err)
	defer interrupts.Close()
	c.vfio(vfioMap, words(32, vfioReadWrite, 0, 0, 0, 0, testRAM, 0), ram)
	c.vfio(vfioSetIRQs, words(20, 0, vfioMSIXIndex, 1, 1), eventfd)
	eventfd.Close()
	c.vfio(vfioRegionWrite, words(0x40, 0, 2, 4, 0xcafe))
	assertStored(t, ram)

	require.NoError(t, link.Close())
	signals, err := io.ReadAll(interrupts)
	require.NoError(t, err)
	assert.Equal(t, words(1, 0), signals)
	assert.NoFileExists(t, device.Socket.Path)
}

func TestCloseWithoutQEMU(t *testing.T) {
	for _, transport := range []Transport{Proxy, VFIOUser} {
		link, err := Attach(&exec.Cmd{}, transport, &probe{})
		require.NoError(t, err)
		assert.NoError(t, link.Close())
	}
}

func TestBestTransport(t *testing.T) {
	for answer, want := range map[string]Transport{"Device 'vfio-user-pci' not found": Proxy,
		"vfio-user-pci options:": VFIOUser} {
		qemu := filepath.Join(t.TempDir(), "qemu")
		require.NoError(t, os.WriteFile(qemu, []byte("#!/bin/sh\necho \""+answer+"\"\n"), 0o755))
		assert.Equal(t, want, BestTransport(qemu))
	}
}
