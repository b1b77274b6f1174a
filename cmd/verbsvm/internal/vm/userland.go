package vm

import (
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/goverbs/goverbs/internal/debian"
)

// userland is the programs that a guest has besides the one it runs.
type userland struct {
	root     string // the host directory whose bin, lib and usr the guest gets
	busybox  string // a host path
	ip, rdma string // guest paths
}

// foreignPackages make a system in which busybox, ip, tc and rdma run.
var foreignPackages = []string{
	"busybox-static", "iproute2", "libc6", "libbpf1", "libbsd0", "libcap2", "libelf1",
	"libmd0", "libmnl0", "libxtables12", "zlib1g",
}

func (c *Config) native() bool { return string(c.Arch) == runtime.GOARCH }

// findUserland gives a guest of the host's architecture the host's programs,
// and any other a few of Debian's.
func findUserland(ctx context.Context, c *Config, k *Kernel) (u userland, err error) {
	archive := debian.Archive{Suite: debian.Bookworm, Arch: c.Arch}
	if !c.native() {
		key := filepath.Join("userland", archive.String()+"-"+debian.Digest(foreignPackages...))
		root, err := debian.Cached(ctx, key, func(dir string) error {
			if err := archive.Extract(ctx, dir, foreignPackages...); err != nil {
				return err
			}
			return os.Symlink("busybox", filepath.Join(dir, "bin/sh"))
		})
		if err != nil {
			return u, err
		}
		root, err = realPath(root)
		return userland{root, filepath.Join(root, "bin/busybox"), "/bin/ip", "/usr/bin/rdma"}, err
	}

	u.root = "/"
	if u.ip, err = findTool("ip", "iproute2"); err != nil {
		return u, err
	}
	if u.rdma, err = findTool("rdma", "iproute2"); err != nil {
		return u, err
	}
	if k.Archive == (debian.Archive{}) { // the host may have no apt
		if u.busybox, err = findTool("busybox", ""); err == nil && inspect(u.busybox).static {
			return u, nil
		}
	}
	dir, err := archive.Unpack(ctx, "busybox-static")
	if err != nil {
		return u, fmt.Errorf("the guest needs a static busybox: %w", err)
	}
	u.busybox = filepath.Join(dir, "bin/busybox")
	return u, nil
}

// findTool looks on the PATH, and where distributions keep root's programs.
func findTool(name, debianPackage string) (string, error) {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed: on Debian, apt-get install %s", name, debianPackage)
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// executable is what a program's file says of itself. It is zero for a script.
type executable struct {
	arch   debian.Arch
	static bool
}

func inspect(path string) executable {
	file, err := elf.Open(path)
	if err != nil {
		return executable{}
	}
	defer file.Close()
	arches := map[elf.Machine]debian.Arch{elf.EM_X86_64: debian.AMD64, elf.EM_AARCH64: debian.ARM64}
	return executable{arches[file.Machine], file.Section(".interp") == nil}
}

// resolveProgram makes the program's path absolute, and settles the architecture.
func (c *Config) resolveProgram() error {
	if len(c.Args) == 0 {
		return errors.New("no program to run")
	}
	name := c.Args[0]
	if !strings.Contains(name, "/") && c.Arch != "" && !c.native() {
		return nil // one of the guest's own, which its PATH leads to
	}
	if strings.Contains(name, "/") && !filepath.IsAbs(name) {
		name = filepath.Join(c.Dir, name)
	}
	path, err := exec.LookPath(name)
	if err != nil {
		if path, _ = findTool(name, ""); path == "" {
			return err
		}
	}
	c.Args = append([]string{path}, c.Args[1:]...)
	arch := inspect(path).arch
	if c.Arch = cmp.Or(c.Arch, arch, debian.Arch(runtime.GOARCH)); arch != "" && arch != c.Arch {
		return fmt.Errorf("%s is built for %s, and the guest is %s", path, arch, c.Arch)
	}
	return nil
}
