//go:build integration && linux

package rxe

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// A device that the user may not open is listed with the reason, and spoils no other.
func TestNoPermission(t *testing.T) {
	guest.Require(t)
	child := guest.Child{UID: guest.Nobody}
	if child.Is(t) {
		guest.CheckLeaks(t)
		infos := rig.Must(uverbs.Devices())(t)
		for _, err := range []error{infos[0].Err, rig.Err(uverbs.Open(guest.A.Device))} {
			rig.Refused(t, err, fs.ErrPermission, guest.A.Device, infos[0].Path, "read and write access")
		}
		dev := rig.Must(uverbs.Open(""))(t)
		defer dev.Close()
		require.Equal(t, guest.B.Device, dev.String())
		return
	}
	path := rig.Must(uverbs.Devices())(t)[0].Path
	mode := rig.Must(os.Stat(path))(t).Mode()
	require.NoError(t, os.Chmod(path, 0o600))
	t.Cleanup(func() { assert.NoError(t, os.Chmod(path, mode)) })
	child.Run(t, nil)
}

// As in a container that was not given the device's file.
func TestNoDeviceFile(t *testing.T) {
	guest.Require(t)
	guest.CheckLeaks(t)
	for _, info := range rig.Must(uverbs.Devices())(t) {
		away := "/dev/away-" + info.Name
		require.NoError(t, os.Rename(info.Path, away))
		t.Cleanup(func() { assert.NoError(t, os.Rename(away, info.Path)) })
		rig.Refused(t, rig.Err(uverbs.Open(info.Name)), uverbs.ErrNoDevice, info.Name, "/dev/infiniband")
	}
	rig.Refused(t, rig.Err(uverbs.Open("")), uverbs.ErrNoDevice, guest.A.Device, guest.B.Device)
}

func underMemlock(t *testing.T, limit uint64, body func(*rig.Host)) {
	t.Helper()
	guest.Require(t)
	guest.Child{UID: guest.Nobody, Rlimits: map[int]uint64{unix.RLIMIT_MEMLOCK: limit}}.Run(t, func() {
		a, _ := hosts(t)
		body(a)
	})
}

func TestMemlockExceeded(t *testing.T) {
	const limit, held, asked = 64 << 10, 32 << 10, 1 << 20
	underMemlock(t, limit, func(h *rig.Host) {
		pages := func(size int) (*uverbs.MR, error) {
			return h.PD.CreateMR(uverbs.MRConfig{Size: size, Placement: uverbs.OffHeap})
		}
		first := rig.Must(pages(held))(t)
		err := rig.Err(pages(asked))
		rig.Refused(t, err, uverbs.ErrMemlock, fmt.Sprint(asked, " bytes asked"), fmt.Sprint(held, " pinned"),
			fmt.Sprint("limit of ", limit), "ulimit -l")
		require.ErrorIs(t, err, unix.ENOMEM)
		rig.Refused(t, rig.Err(pages(limit-held+1)), uverbs.ErrMemlock, "whole pages")
		require.NoError(t, first.Close())
		rig.Must(pages(limit))(t)
	})
}

func TestMemlockZero(t *testing.T) {
	underMemlock(t, 0, func(h *rig.Host) {
		err := rig.Err(h.PD.Alloc(1, 0))
		rig.Refused(t, err, uverbs.ErrMemlock, "limit of 0", "ulimit -l")
		require.ErrorIs(t, err, unix.EPERM)
	})
}

// rxe does not pin its rings, so the limit is not why one is refused.
func TestRingIsNotBlamedOnMemlock(t *testing.T) {
	skipBefore514(t, "its largest ring is small enough to be granted")
	underMemlock(t, 0, func(h *rig.Host) {
		a := h.Dev.Attributes()
		err := rig.Err(h.PD.CreateQP(uverbs.QPConfig{SendCQ: h.CQ(uverbs.CQConfig{}), SendDepth: a.MaxQPDepth,
			MaxInline: a.MaxInline}))
		rig.Refused(t, err, unix.ENOMEM, "less depth")
		require.NotErrorIs(t, err, uverbs.ErrMemlock)
	})
}

// What root has opened goes on working for the user that it becomes.
func TestSetuid(t *testing.T) {
	guest.Require(t)
	guest.Child{}.Run(t, func() {
		a, b := open(t)
		before, _ := rig.Pair(a, b, uverbs.QPConfig{})
		require.NoError(t, syscall.Setgid(guest.Nobody))
		require.NoError(t, syscall.Setuid(guest.Nobody))
		after, _ := rig.Pair(a, b, uverbs.QPConfig{})
		transfer(t, before, 1, 10000)
		transfer(t, after, 2, 10000)
	})
}

// descriptors maps the process's descriptors to what they refer to.
func descriptors(t *testing.T) map[int]string {
	t.Helper()
	targets := map[int]string{}
	for _, path := range rig.Must(filepath.Glob("/proc/self/fd/*"))(t) {
		if target, err := os.Readlink(path); err == nil {
			targets[rig.Must(strconv.Atoi(filepath.Base(path)))(t)] = target
		}
	}
	return targets
}

// Children, real forks among them, inherit no descriptor and disturb no page
// that was registered before them.
func TestExecUnderTraffic(t *testing.T) {
	const size, children = 32 << 10, 4
	a, b := hosts(t)
	x, _ := rig.Pair(a, b, uverbs.QPConfig{})
	from, back, there := a.Alloc(size, 0), a.Alloc(size, 0), b.Alloc(size,
		uverbs.AccessRemoteWrite|uverbs.AccessRemoteRead)
	require.Contains(t, fmt.Sprint(descriptors(t)), "infiniband")
	spawned := rig.Go(func() error {
		for i := range children {
			cmd := exec.CommandContext(t.Context(), "ls", "-l", "/proc/self/fd/")
			if i%2 == 0 { // a new user namespace takes fork in place of vfork
				cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
			}
			out, err := cmd.Output()
			if err != nil || !strings.Contains(string(out), "pipe:") || strings.Contains(string(out), "infiniband") {
				return errors.Join(fmt.Errorf("child %d has:\n%s", i, out), err)
			}
		}
		return nil
	})
	for round, last := uint64(0), false; !last; round++ {
		last = len(spawned) > 0
		copy(from.Bytes(), rig.Pattern(round, size))
		roundTrip(t, x, from, there, back)
	}
	require.NoError(t, <-spawned)
}
