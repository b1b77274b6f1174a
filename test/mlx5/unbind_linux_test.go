//go:build integration

package mlx5

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

const pciDriver = "/sys/bus/pci/drivers/mlx5_core"

// unbind takes the card from its driver until the test ends or rebind is called.
func unbind(t *testing.T) (rebind func()) {
	link, err := os.Readlink(filepath.Join("/sys/class/infiniband", deviceName, "device"))
	require.NoError(t, err)
	address := []byte(filepath.Base(link))
	require.NoError(t, os.WriteFile(filepath.Join(pciDriver, "unbind"), address, 0))
	rebind = sync.OnceFunc(func() {
		require.NoError(t, os.WriteFile(filepath.Join(pciDriver, "bind"), address, 0))
		if roce() {
			guest.Run(t, "ip", "link", "set", "eth0", "mtu", "4200", "up")
			guest.Run(t, "ip", "address", "add", guest.A.IPv4.String()+"/24", "dev", "eth0")
			guest.Run(t, "ip", "address", "add", guest.A.IPv6.String()+"/64", "dev", "eth0", "nodad")
		}
		guest.Await(t, "the port", portIsUp)
	})
	t.Cleanup(rebind)
	return rebind
}

func portIsUp() bool {
	dev, err := uverbs.Open(deviceName)
	if err != nil {
		return false
	}
	defer dev.Close()
	port, portErr := dev.Port(1)
	gids, gidErr := dev.GIDs()
	return portErr == nil && gidErr == nil && port.State == uverbs.PortActive && (!roce() || len(gids) == 6)
}

// untilLost repeats an action in the background, and returns once it has worked.
// It must end with the loss of the device.
func untilLost(t *testing.T, users *sync.WaitGroup, what string, action func() error) {
	var worked atomic.Bool
	users.Go(func() {
		defer worked.Store(true)
		err := action()
		assert.NoError(t, err, what)
		for worked.Store(true); err == nil; {
			err = action()
		}
		assert.ErrorIs(t, err, uverbs.ErrDeviceLost, what)
	})
	guest.Await(t, what, worked.Load)
}

func TestUnbindUnderTraffic(t *testing.T) {
	var rebind func()
	parent := t
	t.Run("lost", func(t *testing.T) {
		guest.CheckLeaks(t)
		h, mr := open(t)
		events := h.Events()
		idle, held := loop(h, uverbs.QPConfig{}, uverbs.ConnectOptions{}), loop(h, uverbs.QPConfig{},
			uverbs.ConnectOptions{})
		batch := held.Begin()
		batch.WriteInline(1, mr.Remote(), 0, []byte("before"))

		var users sync.WaitGroup
		users.Go(func() { assert.ErrorIs(t, await(idle), uverbs.ErrDeviceLost, "a sleeping waiter") })
		busy := loop(h, uverbs.QPConfig{}, uverbs.ConnectOptions{})
		untilLost(t, &users, "writing", func() error { return write(busy, mr.Local(), []byte("traffic")) })
		memory, err := h.Dev.AllocMemory(64)
		require.NoError(t, err)
		untilLost(t, &users, "using the device's memory and clock", func() error {
			_, writeErr := memory.WriteAt([]byte("bytes"), 3)
			_, clockErr := h.Dev.Now()
			time.Sleep(time.Millisecond) // leave the guest some time to unbind in
			return errors.Join(writeErr, clockErr)
		})

		rebind = unbind(parent)
		users.Wait()
		rig.AwaitEvent(t, events, uverbs.EventDeviceLost)

		batch.WriteInline(2, mr.Remote(), 0, []byte("after"))
		if err := batch.Commit(); err != nil { // or it rang a page that the kernel has put in the doorbell's place
			require.ErrorIs(t, err, uverbs.ErrDeviceLost)
		}
		require.ErrorIs(t, await(held), uverbs.ErrDeviceLost)
		require.ErrorIs(t, idle.QP.PostRecv(1, mr.Local()), uverbs.ErrDeviceLost)
		_, err = h.Dev.CreateCQ(uverbs.CQConfig{})
		require.ErrorIs(t, err, uverbs.ErrDeviceLost)
		_, err = busy.QP.Drain(t.Context())
		require.ErrorIs(t, err, uverbs.ErrDeviceLost)
		require.NoError(t, busy.QP.Close())
		_, err = uverbs.Open(deviceName)
		require.ErrorIs(t, err, uverbs.ErrNoDevice)
	})
	require.NotNil(t, rebind)
	rebind()
	h, mr := open(t)
	require.NoError(t, write(loop(h, uverbs.QPConfig{}, uverbs.ConnectOptions{}), mr.Local(), []byte("again")))
	assert.Equal(t, "again", string(mr.Bytes()[:5]))
}
