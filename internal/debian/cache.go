package debian

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// EnvCache is the environment variable that moves the cache.
const EnvCache = "GOVERBS_CACHE"

// CacheDir returns the root of the cache: $GOVERBS_CACHE, or goverbs in the
// user's cache directory. It may be deleted whenever nothing is running.
func CacheDir() (string, error) {
	if dir := os.Getenv(EnvCache); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no cache directory: %w; set %s", err, EnvCache)
	}
	return filepath.Join(dir, "goverbs"), nil
}

// Cached returns the directory of the cache that has the relative path key. If
// there is none, build first fills an empty one, which is then renamed into
// place: an entry is either complete or absent, and only one process builds it.
func Cached(ctx context.Context, key string, build func(dir string) error) (string, error) {
	if !filepath.IsLocal(key) {
		return "", fmt.Errorf("cache key %q leaves the cache: %w", key, os.ErrInvalid)
	}
	root, err := CacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, key)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	unlock, err := lock(ctx, dir+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil { // left by a process that was killed
		return "", err
	}
	if err := os.Mkdir(partial, 0o755); err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := build(partial); err != nil {
		return "", err
	}
	return dir, os.Rename(partial, dir)
}

// Digest returns a short hash of parts, for use in a cache key.
func Digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:6])
}

// lock waits for exclusive use of the file at path.
func lock(ctx context.Context, path string) (unlock func(), err error) {
	const retry = 100 * time.Millisecond // a blocking flock could not be cancelled
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("%w; set %s to a writable directory", err, EnvCache)
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, fmt.Errorf("%w; set %s to a writable directory", err, EnvCache)
	}
	unlock = func() { _ = file.Close() }
	for {
		locked, err := tryLock(file)
		if locked {
			return unlock, nil
		}
		if err == nil {
			select {
			case <-time.After(retry):
				continue
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		unlock()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
}
