package conformance

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
)

// This file has what the suite asks of Linux.

func kernelAtLeast(major, minor int) bool { return guest.KernelAtLeast(major, minor) }

// mapPages maps private memory until the test ends.
func mapPages(e *env, pages int) []byte {
	e.Helper()
	const prot, flags = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_PRIVATE | unix.MAP_ANON
	memory := rig.Must(unix.Mmap(-1, 0, pages*os.Getpagesize(), prot, flags))(e)
	e.Cleanup(func() { assert.NoError(e, unix.Munmap(memory)) })
	return memory
}

func makeReadOnly(e *env, pages []byte)     { require.NoError(e, unix.Mprotect(pages, unix.PROT_READ)) }
func makeInaccessible(e *env, pages []byte) { require.NoError(e, unix.Mprotect(pages, unix.PROT_NONE)) }

func pinnedKiB(e *env) uint64 { return guest.PinnedKiB(e) }

// checkLeaks fails a test that ends with more than the process and the kernel hold now.
func checkLeaks(t *testing.T, target *Target) { guest.CheckLeaks(t, target.uncounted()...) }

// requireKept fails the test if f takes away anything that the process or the kernel holds.
func requireKept(e *env, f func()) {
	if e.target.Model != 0 { // A fabric has no handles to reuse.
		f()
		return
	}
	before := guest.TakeCensus(e)
	f()
	require.Empty(e, before.Since(guest.TakeCensus(e), append(e.target.uncounted(), "goroutine")...), "these have gone")
}

// uncounted lists what the leak checks must overlook.
func (target *Target) uncounted() []string {
	if target.Foreign {
		return []string{"kernel objects"}
	}
	return nil
}
