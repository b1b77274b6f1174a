//go:build amd64 || arm64

package kernel

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestReleaseAtLeast(t *testing.T) {
	for release, want := range map[string]bool{
		"6.12.48+deb13-amd64": true, "7.3.0": true, "6.12-rc1": true, "6.1.0-40-amd64": false, "5.15.0": false,
		"6": false, "": false,
	} {
		assert.Equal(t, want, releaseAtLeast(release, 6, 12), release)
	}
}

func TestChannelReadsWholeEventsUntilClosed(t *testing.T) {
	var pipe [2]int
	require.NoError(t, unix.Pipe2(pipe[:], unix.O_CLOEXEC))
	kernel := os.NewFile(uintptr(pipe[1]), "kernel")
	defer func() { assert.NoError(t, kernel.Close()) }()
	c, err := newChannel(pipe[0], "events")
	require.NoError(t, err)

	event, results := make([]byte, 4), make(chan error)
	read := func() { results <- c.next(event) }
	go read()
	_, err = kernel.WriteString("fullha")
	require.NoError(t, err)
	require.NoError(t, <-results)
	assert.Equal(t, "full", string(event))
	require.ErrorContains(t, c.next(event), "2 bytes in place of 4")

	go read()
	require.NoError(t, c.Close())
	assert.ErrorIs(t, <-results, os.ErrClosed)
}
