//go:build integration && linux

package verbsvm_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/debian"
	"github.com/goverbs/goverbs/test/internal/guest"
)

const (
	module  = "github.com/goverbs/goverbs"
	version = "v1.0.0"
)

// release is the working tree, committed to a new repository and tagged.
type release struct {
	repository string
	proxy      string // serves the dependencies from the local module cache
}

func newRelease(t *testing.T) release {
	t.Helper()
	succeed(t, command(t, nil, "go", "mod", "download"))
	cache := strings.TrimSpace(succeed(t, command(t, nil, "go", "env", "GOMODCACHE")))
	r := release{t.TempDir(), "file://" + cache + "/cache/download"}
	r.git(t, "init", "--quiet", "--bare")
	r.git(t, "--work-tree=.", "add", "--all")
	r.git(t, "--work-tree=.", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "--quiet",
		"--message=release")
	r.git(t, "tag", version)
	return r
}

func (r release) git(t *testing.T, args ...string) {
	t.Helper()
	cmd := command(t, []string{"GIT_DIR=" + r.repository, "GIT_CONFIG_GLOBAL=/dev/null"}, "git", args...)
	cmd.Dir = "../.."
	succeed(t, cmd)
}

// install runs go install away from the checkout, with an empty module cache,
// and returns the directory of the programs. Every user can read it.
func install(t *testing.T, env ...string) string {
	t.Helper()
	bin, err := os.MkdirTemp("", "installed")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(bin)) })
	require.NoError(t, os.Chmod(bin, 0o755))
	env = append(env, "GOBIN="+bin, "GOMODCACHE="+t.TempDir(), "GOFLAGS=-modcacherw -trimpath",
		"GOSUMDB=off", "GOTOOLCHAIN=local", "CGO_ENABLED=0", "GIT_ALLOW_PROTOCOL=file")
	cmd := command(t, env, "go", "install", module+"/cmd/...@"+version)
	cmd.Dir = bin
	succeed(t, cmd)
	return bin
}

// transfer runs both sides of a checked pingpong in a guest, behind prefix.
func transfer(t *testing.T, bin, prefix string, host *syscall.Credential, env ...string) {
	t.Helper()
	script := strings.ReplaceAll("PINGPONG -d rxe1 & PINGPONG -d rxe0 192.0.2.2 && wait $!", "PINGPONG",
		prefix+" ./goverbs pingpong -c -e -n 50")
	cmd := command(t, env, filepath.Join(bin, "verbsvm"), "-timeout", "5m", "sh", "-c", script)
	cmd.Dir, cmd.SysProcAttr = bin, &syscall.SysProcAttr{Credential: host}
	assert.Equal(t, 2, strings.Count(succeed(t, cmd), "50 messages verified"))
}

func TestInstall(t *testing.T) {
	r := newRelease(t)

	t.Run("git URL", func(t *testing.T) {
		bin := install(t, "GOPROXY="+r.proxy, "GONOPROXY="+module,
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+r.repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
		transfer(t, bin, "", nil)
	})

	// The name goes into a path in GOPROXY, and so must have no comma.
	t.Run("module zip without root", func(t *testing.T) {
		proxy := t.TempDir()
		base := filepath.Join(proxy, module, "@v", version)
		require.NoError(t, os.MkdirAll(filepath.Dir(base), 0o755))
		r.git(t, "archive", "--prefix="+module+"@"+version+"/", "--output="+base+".zip", version, ".", ":!test/peers")
		goMod, err := os.ReadFile("../../go.mod")
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(base+".mod", goMod, 0o644))
		require.NoError(t, os.WriteFile(base+".info", []byte(`{"Version":"`+version+`"}`), 0o644))
		require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(base), "list"), []byte(version+"\n"), 0o644))
		bin := install(t, "GOPROXY=file://"+proxy+","+r.proxy, "GONOPROXY=none")

		// This user starts with no cache, and so fetches the kernel too.
		home := filepath.Join(bin, "home")
		require.NoError(t, os.Mkdir(home, 0o755))
		var user *syscall.Credential
		if os.Geteuid() == 0 {
			user = &syscall.Credential{Uid: guest.Nobody, Gid: guest.Nobody}
			require.NoError(t, os.Chown(home, guest.Nobody, guest.Nobody))
		}
		transfer(t, bin, "setpriv --reuid=65534 --regid=65534 --clear-groups", user,
			"HOME="+home, "TMPDIR="+home, "XDG_CACHE_HOME=", debian.EnvCache+"=", "PATH=/usr/bin:/bin")
		assert.DirExists(t, filepath.Join(home, ".cache/goverbs/kernels"))
	})
}
