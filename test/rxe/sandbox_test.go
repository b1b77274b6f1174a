//go:build integration && linux

package rxe

import (
	"errors"
	"net/netip"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// forbid makes a system call fail with EPERM in this process, for good: for the
// listed values of its first argument or, without listedFail, for all others.
func forbid(t *testing.T, call uint32, listedFail bool, listed ...uint32) {
	t.Helper()
	const (
		load, jumpIfEqual, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
		callAt, argumentAt        = 0, 16 // in struct seccomp_data
	)
	verdicts := map[bool]uint32{false: unix.SECCOMP_RET_ALLOW, true: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}
	program := []unix.SockFilter{
		{Code: load, K: callAt}, {Code: jumpIfEqual, K: call, Jt: 1}, {Code: answer, K: verdicts[false]},
		{Code: load, K: argumentAt},
	}
	for _, value := range listed {
		program = append(program, unix.SockFilter{Code: jumpIfEqual, K: value, Jf: 1},
			unix.SockFilter{Code: answer, K: verdicts[listedFail]})
	}
	program = append(program, unix.SockFilter{Code: answer, K: verdicts[!listedFail]})
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC,
		uintptr(unsafe.Pointer(&filter)))
	runtime.KeepAlive(program)
	require.Zero(t, errno)
	require.Zero(t, thread)
}

// Where netlink is forbidden, sysfs tells the same.
func TestWithoutNetlink(t *testing.T) {
	guest.Require(t)
	guest.Child{}.Run(t, func() {
		want := rig.Must(uverbs.Devices())(t)
		require.Len(t, want, 2)
		for i := range want {
			require.NotEqual(t, -1, want[i].Index)
			want[i].Index = -1
		}
		forbid(t, unix.SYS_SOCKET, true, unix.AF_NETLINK)
		require.Equal(t, want, rig.Must(uverbs.Devices())(t))
		a, b := open(t)
		x, _ := rig.Pair(a, b, uverbs.QPConfig{})
		transfer(t, x, 1, 10000)
	})
}

// Every kind of object works where write(2) fails, but for the standard streams
// and the runtime's own eventfd.
func TestWithoutWrite(t *testing.T) {
	skipBefore514(t, "rxe has no windows")
	guest.Require(t)
	guest.Child{}.Run(t, func() {
		guest.PinnedKiB(t) // opening a file starts the runtime's poller
		allowed := []uint32{uint32(unix.Stdout), uint32(unix.Stderr)}
		for fd, target := range descriptors(t) {
			if target == "anon_inode:[eventfd]" {
				allowed = append(allowed, uint32(fd))
			}
		}
		forbid(t, unix.SYS_WRITE, false, allowed...)
		require.ErrorIs(t, rig.Err(unix.Write(unix.Stdin, nil)), unix.EPERM)
		a, b := open(t)
		srq := rig.Must(b.PD.CreateSRQ(uverbs.SRQConfig{}))(t)
		x, y := a.End(uverbs.QPConfig{}), b.End(uverbs.QPConfig{SRQ: srq})
		rig.Connect(x, y, uverbs.ConnectOptions{})
		x.SendCQ.Ready() // arms it
		require.NoError(t, errors.Join(x.SendCQ.Resize(1000), srq.Resize(1000), srq.SetLimit(1), rig.Err(srq.Query()),
			rig.Err(x.QP.Query())))
		require.NoError(t, rig.Must(a.PD.AllocMW(uverbs.MWType2))(t).Close())
		transfer(t, x, 1, 10000)
		datagrams, _ := rig.Pair(a, b, uverbs.QPConfig{Type: uverbs.UD})
		require.NoError(t, datagrams.QP.Join(uverbs.Path{GID: netip.MustParseAddr("239.255.47.91")}))
		datagrams.Ping()
	})
}
