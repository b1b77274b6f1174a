//go:build integration && linux

package verbsvm_test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/debian"
	"github.com/goverbs/goverbs/test/internal/guest"
)

func TestProgramRunsAsOnTheHost(t *testing.T) {
	dir, shared := filepath.Join(t.TempDir(), "a b"), filepath.Join(t.TempDir(), "c, d")
	require.NoError(t, os.Mkdir(dir, 0o755))
	require.NoError(t, os.Mkdir(shared, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "x=y"), []byte(`#!/bin/sh
printf '<%s>' "$@" "$AWKWARD" "$(pwd)" "$VERBSVM_DEVICE" "$(nproc)" >/dev/stderr
echo kept >"$SHARED/file"
echo discarded >file
cat
sleep 3600 &
exit 42
`), 0o755))
	input := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input)

	const awkward = "it's \"$x\"\n\\ *"
	cmd := verbsvm(t, "-writable", shared, "./x=y", "", awkward, "-kernel")
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(string(input))
	cmd.Env = append(os.Environ(), "AWKWARD="+awkward, "SHARED="+shared)
	r := run(t, cmd)

	require.Equal(t, 42, r.status, r.stderr)
	assert.True(t, r.stdout == string(input), "standard output has %d bytes, and differs from the input", len(r.stdout))
	_, stderr, _ := strings.Cut(r.stderr, "<") // a first run tells of its downloads
	assert.Equal(t, fmt.Sprintf("<><%s><-kernel><%[1]s><%s><rxe><2>", awkward, dir), "<"+stderr)
	assert.NoFileExists(t, filepath.Join(dir, "file"))
	kept, err := os.ReadFile(filepath.Join(shared, "file"))
	require.NoError(t, err)
	assert.Equal(t, "kept\n", string(kept))
}

// The results go to the host's /dev/shm, although the guest has its own.
func TestGoTestExec(t *testing.T) {
	dir, err := os.MkdirTemp("/dev/shm", "verbsvm")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	out := succeed(t, command(t, nil, "go", "test", "-v", "-vet=off", "-exec",
		fmt.Sprintf("'%s'", guest.Binary(t, "verbsvm")),
		"-outputdir", dir, "-coverprofile", "cover.out", "-memprofile", "mem.prof", "-o", dir, "./testdata/sample"))
	assert.Contains(t, out, "--- PASS: FuzzDevices/rxe1")
	assert.Contains(t, out, "coverage: 100.0%")
	assert.FileExists(t, filepath.Join(dir, "mem.prof"))
	profile, err := os.ReadFile(filepath.Join(dir, "cover.out"))
	require.NoError(t, err)
	assert.Regexp(t, `sample\.go:\S+ 2 1\n`, string(profile))
}

func TestPanicFails(t *testing.T) {
	r := run(t, verbsvm(t, "sh", "-c", "echo c >/proc/sysrq-trigger"))
	assert.Equal(t, 125, r.status)
	assert.Contains(t, r.stderr, "the guest kernel failed")
	assert.Contains(t, r.stderr, "Kernel panic")
	assert.Contains(t, r.stderr, "Call Trace")
}

// A kernel survives some reports of a bug. This one is forged, and the kernel
// is named by its path, as on another distribution.
func TestBugReportFailsAProgramThatSucceeds(t *testing.T) {
	cache, err := debian.CacheDir()
	require.NoError(t, err)
	pattern := filepath.Join(cache, "kernels", "6.12-"+runtime.GOARCH+"-v*[0-9]", "lib", "modules", "*")
	modules, _ := filepath.Glob(pattern)
	if len(modules) == 0 {
		succeed(t, verbsvm(t, "true"))
		modules, _ = filepath.Glob(pattern)
	}
	require.NotEmpty(t, modules)
	r := run(t, verbsvm(t, "-kernel", modules[0]+"/../../../kernel", "-modules", modules[0],
		"sh", "-c", "rdma link && echo '<3>BUG: scheduling while atomic' >/dev/kmsg"))
	assert.Equal(t, 125, r.status)
	assert.Contains(t, r.stdout, "rxe1")
	assert.Contains(t, r.stderr, "the guest kernel failed")
	assert.Contains(t, r.stderr, "BUG: scheduling while atomic")
}

func TestModelViolationFailsAProgramThatSucceeds(t *testing.T) {
	// A one-byte store to the model's first register, which takes only words.
	r := run(t, verbsvm(t, "-device", "efa", "-append", "iomem=relaxed", "sh", "-c",
		"read -r bar rest </sys/class/infiniband/efa_0/device/resource && devmem $bar 8 0 && echo stored"))
	assert.Equal(t, "stored\n", r.stdout)
	assert.Equal(t, 125, r.status)
	assert.Contains(t, r.stderr, "violation")
}

func TestHangFails(t *testing.T) {
	r := run(t, verbsvm(t, "-timeout", "7s", "sleep", "3600"))
	assert.Equal(t, 124, r.status)
	assert.Contains(t, r.stderr, "the guest hung: no end after 7s")
	assert.Contains(t, r.stderr, "--- guest console")
}

func TestInterruptLeavesNothing(t *testing.T) {
	tmp := t.TempDir()
	cmd := verbsvm(t, "sh", "-c", "echo running; sleep 3600")
	cmd.Env = append(os.Environ(), "TMPDIR="+tmp)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "running\n", line, "output streams while the program runs")
	qemu := children(t, cmd.Process.Pid)
	require.Len(t, qemu, 1)

	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.Error(t, cmd.Wait())
	assert.Equal(t, 130, cmd.ProcessState.ExitCode())
	assert.NoDirExists(t, "/proc/"+qemu[0])
	left, err := os.ReadDir(tmp)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func children(t *testing.T, parent int) (pids []string) {
	t.Helper()
	statuses, err := filepath.Glob("/proc/[0-9]*/status")
	require.NoError(t, err)
	for _, path := range statuses {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			pids = append(pids, filepath.Base(filepath.Dir(path)))
		}
	}
	return pids
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		args, env, message string
		status             int
	}{
		{"", "", "no program to run", 2},
		{"-nonsense true", "", "not defined: -nonsense", 2},
		{"-device e1000 true", "", `unknown device "e1000"`, 125},
		{"-pages 64k true", "", `unknown page size "64k"`, 125},
		{"-arch arm64 -device mlx5 true", "", "needs an amd64 guest", 125},
		{"-links 0 true", "", "1 to 10 links, not 0", 125},
		{"-links 2 -device efa true", "", "only rxe and siw have", 125},
		{"-forward 0.0.0.0:80 true", "", "without an address", 2},
		{"-forward 65536 true", "", "a port from 1 to 65535", 2},
		{"-kernel 5.4 true", "", "not 5.10, 6.1, 6.12, newest or a readable image", 125},
		{"-kernel main_test.go -modules . true", "", "no modules.dep", 125},
		{"-writable /no/such true", "", "writable directory", 125},
		{"-writable /sys/class true", "", "the guest has its own /sys/class", 125},
		{"no-such-program", "", "not found", 127},
		{"./main_test.go", "", "permission denied", 126},
		{"/bin/true", "PATH=", "apt-get install qemu-system-", 125},
		{"true", debian.EnvCache + "=/dev/null/cache", "set GOVERBS_CACHE to a writable directory", 125},
	} {
		t.Run(c.message, func(t *testing.T) {
			r := run(t, command(t, strings.Fields(c.env), guest.Binary(t, "verbsvm"), strings.Fields(c.args)...))
			assert.Equal(t, c.status, r.status)
			assert.Contains(t, r.stderr, c.message)
			assert.Empty(t, r.stdout)
		})
	}
	assert.Contains(t, succeed(t, verbsvm(t, "-h")), "-kernel")
}
