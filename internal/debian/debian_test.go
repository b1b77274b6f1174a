//go:build unix

package debian

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCachedBuildsOnce(t *testing.T) {
	t.Setenv(EnvCache, t.TempDir())
	var builds atomic.Int32
	var users sync.WaitGroup
	for range 8 {
		users.Go(func() {
			dir, err := Cached(t.Context(), "a/b", func(dir string) error {
				builds.Add(1)
				return os.WriteFile(filepath.Join(dir, "file"), nil, 0o644)
			})
			assert.NoError(t, err)
			assert.FileExists(t, filepath.Join(dir, "file"))
		})
	}
	users.Wait()
	assert.EqualValues(t, 1, builds.Load())
}

func TestCachedKeepsNoFailedBuild(t *testing.T) {
	t.Setenv(EnvCache, t.TempDir())
	broken := errors.New("broken")
	_, err := Cached(t.Context(), "a", func(dir string) error {
		return errors.Join(os.WriteFile(filepath.Join(dir, "half"), nil, 0o644), broken)
	})
	require.ErrorIs(t, err, broken)
	dir, err := Cached(t.Context(), "a", func(string) error { return nil })
	require.NoError(t, err)
	assert.NoFileExists(t, filepath.Join(dir, "half"))
}

func TestWaitForAnotherBuilderCanBeCancelled(t *testing.T) {
	t.Setenv(EnvCache, t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Cached(t.Context(), "a", func(string) error {
		_, err := Cached(ctx, "a", nil)
		return err
	})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestBadNames(t *testing.T) {
	t.Setenv(EnvCache, t.TempDir())
	_, err := Cached(t.Context(), "../a", nil)
	require.ErrorIs(t, err, os.ErrInvalid)
	for _, names := range [][]string{nil, {"--option"}, {"ok", "a/b"}} {
		_, err := Archive{Bookworm, AMD64}.Unpack(t.Context(), names...)
		assert.ErrorIs(t, err, os.ErrInvalid)
	}
}

func TestUnsignedArchiveIsRefused(t *testing.T) {
	mirror := t.TempDir()
	release := filepath.Join(mirror, "dists", string(TrixieBackports))
	require.NoError(t, os.MkdirAll(release, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(release, "Release"), []byte("Suite: trixie-backports\n"), 0o644))
	if _, err := os.Stat(defaultKeyring); err != nil {
		t.Skip("this is not Debian")
	}
	t.Setenv(EnvCache, t.TempDir())
	t.Setenv(EnvMirror, "file:"+mirror)
	_, err := Archive{TrixieBackports, AMD64}.Lookup(t.Context(), "busybox")
	assert.ErrorContains(t, err, "is not signed")
}

func TestPickMirrors(t *testing.T) {
	archive, security := pickMirrors(`https://vendor.example/linux/debian/ bookworm main
https://other.example/ nodistro main
http://mirror.example/d/ bookworm main
http://mirror.example/d/ bookworm-updates main
http://mirror.example/s/ bookworm-security main
`)
	assert.Equal(t, "http://mirror.example/d/", archive)
	assert.Equal(t, "http://mirror.example/s/", security)
	archive, _ = pickMirrors("http://mirror.example/ubuntu/ noble-updates main\n")
	assert.Empty(t, archive)
}

const sampleRecord = "Package: meta\nVersion: 1.2-3\nDepends: a (= 1) | b, linux-image-6.1:any\n\nPackage: older\n"

func TestParseRecord(t *testing.T) {
	p := parseRecord(sampleRecord)
	assert.Equal(t, Package{"meta", "1.2-3", []string{"a", "linux-image-6.1"}}, p)
	name, err := p.Dependency("linux-image-")
	require.NoError(t, err)
	assert.Equal(t, "linux-image-6.1", name)
	_, err = p.Dependency("linux-headers-")
	assert.Error(t, err)
}

func FuzzParseRecord(f *testing.F) {
	f.Add(sampleRecord)
	f.Add("Depends: ,,")
	f.Fuzz(func(t *testing.T, record string) {
		for _, name := range parseRecord(record).Depends {
			assert.Contains(t, record, name)
		}
	})
}
