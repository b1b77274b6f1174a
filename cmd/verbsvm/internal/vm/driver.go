package vm

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"github.com/goverbs/goverbs/internal/debian"
)

// An unshipped is a driver that Debian does not build.
type unshipped struct {
	dir    string // its place in the kernel's tree, which ends in its name
	option string // of the kernel's configuration
}

func (u unshipped) name() string { return path.Base(u.dir) }

// module returns the path of the driver's module for k. The first call builds it, unchanged, from Debian's kernel
// source.
func (u unshipped) module(ctx context.Context, k *Kernel) (string, error) {
	if k.Archive.Suite == "" {
		return "", fmt.Errorf("the %s driver can be built only for one of Debian's kernels", u.name())
	}
	file := u.name() + ".ko"
	dir, err := debian.Cached(ctx, filepath.Join(u.name(), k.Release), func(dir string) error {
		work := filepath.Join(dir, "work")
		if err := u.build(ctx, k, work); err != nil {
			return err
		}
		if err := os.Rename(filepath.Join(work, "driver", file), filepath.Join(dir, file)); err != nil {
			return err
		}
		return os.RemoveAll(work)
	})
	if err != nil {
		return "", fmt.Errorf("build the %s driver for Linux %s: %w", u.name(), k.Release, err)
	}
	return filepath.Join(dir, file), nil
}

// buildPackages names what building a module for a kernel takes.
type buildPackages struct{ headers, common, kbuild, source string }

func findBuildPackages(ctx context.Context, k *Kernel) (p buildPackages, err error) {
	headers, err := k.Archive.Lookup(ctx, "linux-headers-"+k.Release)
	if err != nil {
		return p, err
	}
	major, rest, _ := strings.Cut(k.Release, ".")
	minor, _, _ := strings.Cut(rest, ".")
	p.headers, p.source = headers.Name, "linux-source-"+major+"."+minor
	if p.common, err = headers.Dependency("linux-headers-"); err != nil {
		return p, err
	}
	p.kbuild, err = headers.Dependency("linux-kbuild-")
	return p, err
}

func (u unshipped) build(ctx context.Context, k *Kernel, work string) error {
	for _, tool := range []string{"make", "gcc", "xz"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("%w (install make, gcc, libelf1 and xz-utils)", err)
		}
	}
	p, err := findBuildPackages(ctx, k)
	if err != nil {
		return err
	}
	if err := k.Archive.Extract(ctx, work, p.headers, p.common, p.kbuild, p.source); err != nil {
		return err
	}
	sources, driver := filepath.Join(work, "usr", "src"), filepath.Join(work, "driver")
	if err := u.extract(ctx, filepath.Join(sources, p.source+".tar.xz"), driver); err != nil {
		return err
	}
	// The packaged makefile names the place where the headers would have been installed.
	headers := filepath.Join(sources, p.headers)
	include := "KBUILD_OUTPUT=" + headers + "\ninclude " + filepath.Join(sources, p.common, "Makefile") + "\n"
	if err := os.WriteFile(filepath.Join(headers, "Makefile"), []byte(include), 0o600); err != nil {
		return err
	}
	build := exec.CommandContext(ctx, "make", "-j4", "-C", headers, "M="+driver, "CC=gcc",
		u.option+"=m", "CONFIG_DEBUG_INFO_BTF_MODULES=", "KCFLAGS=-g0", "modules")
	build.Env = append(os.Environ(), "MAKEFLAGS=") // A make that runs us must not steer this one.
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("make: %w (it takes a gcc and a C library as new as those of %s)\n%s", err, k.Archive.Suite,
			out)
	}
	return nil
}

// extract copies the driver's files out of the kernel's tarball, and stops after them.
func (u unshipped) extract(ctx context.Context, tarball, dir string) error {
	if err := os.Mkdir(dir, 0o750); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	xz := exec.CommandContext(ctx, "xz", "--decompress", "--stdout", "--threads=0", tarball)
	stream, err := xz.StdoutPipe()
	if err != nil {
		return err
	}
	if err := xz.Start(); err != nil {
		return err
	}
	err = u.copySource(tar.NewReader(stream), dir)
	cancel()
	_ = xz.Wait() // It was stopped on purpose; a damaged tarball shows in err.
	return err
}

func (u unshipped) copySource(files *tar.Reader, dir string) error {
	for found := false; ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("the kernel's source has no %s", u.dir)
		} else if err != nil {
			return fmt.Errorf("read the kernel's source: %w", err)
		}
		if header.Typeflag != tar.TypeReg || !strings.HasSuffix(path.Dir(header.Name), u.dir) {
			if found {
				return nil
			}
			continue
		}
		found = true
		content, err := io.ReadAll(files)
		if err != nil {
			return fmt.Errorf("read the kernel's source: %w", err)
		}
		if err := os.WriteFile(filepath.Join(dir, path.Base(header.Name)), content, 0o600); err != nil {
			return err
		}
	}
}
