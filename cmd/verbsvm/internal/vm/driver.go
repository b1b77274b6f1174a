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

// efaDriverDir is the driver's place in the kernel's tree.
const efaDriverDir = "drivers/infiniband/hw/efa"

// efaModule returns the path of efa.ko for k. Debian does not ship the driver, so the first call
// builds it, unchanged, from Debian's kernel source.
func efaModule(ctx context.Context, k *Kernel) (string, error) {
	if k.Archive.Suite == "" {
		return "", errors.New("the efa driver can be built only for one of Debian's kernels")
	}
	dir, err := debian.Cached(ctx, filepath.Join("efa", k.Release), func(dir string) error {
		work := filepath.Join(dir, "work")
		if err := buildEFA(ctx, k, work); err != nil {
			return err
		}
		if err := os.Rename(filepath.Join(work, "driver", "efa.ko"), filepath.Join(dir, "efa.ko")); err != nil {
			return err
		}
		return os.RemoveAll(work)
	})
	if err != nil {
		return "", fmt.Errorf("build the efa driver for Linux %s: %w", k.Release, err)
	}
	return filepath.Join(dir, "efa.ko"), nil
}

// efaPackages names what building a module for a kernel takes.
type efaPackages struct{ headers, common, kbuild, source string }

func findEFAPackages(ctx context.Context, k *Kernel) (p efaPackages, err error) {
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

func buildEFA(ctx context.Context, k *Kernel, work string) error {
	for _, tool := range []string{"make", "gcc", "xz"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("%w (install make, gcc, libelf1 and xz-utils)", err)
		}
	}
	p, err := findEFAPackages(ctx, k)
	if err != nil {
		return err
	}
	if err := k.Archive.Extract(ctx, work, p.headers, p.common, p.kbuild, p.source); err != nil {
		return err
	}
	sources, driver := filepath.Join(work, "usr", "src"), filepath.Join(work, "driver")
	if err := extractEFASource(ctx, filepath.Join(sources, p.source+".tar.xz"), driver); err != nil {
		return err
	}
	// The packaged makefile names the place where the headers would have been installed.
	headers := filepath.Join(sources, p.headers)
	include := "KBUILD_OUTPUT=" + headers + "\ninclude " + filepath.Join(sources, p.common, "Makefile") + "\n"
	if err := os.WriteFile(filepath.Join(headers, "Makefile"), []byte(include), 0o600); err != nil {
		return err
	}
	build := exec.CommandContext(ctx, "make", "-j4", "-C", headers, "M="+driver, "CC=gcc",
		"CONFIG_INFINIBAND_EFA=m", "CONFIG_DEBUG_INFO_BTF_MODULES=", "KCFLAGS=-g0", "modules")
	build.Env = append(os.Environ(), "MAKEFLAGS=") // A make that runs us must not steer this one.
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("make: %w (it takes a gcc and a C library as new as those of %s)\n%s", err, k.Archive.Suite,
			out)
	}
	return nil
}

// extractEFASource copies the driver's files out of the kernel's tarball, and stops after them.
func extractEFASource(ctx context.Context, tarball, dir string) error {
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
	err = copyEFASource(tar.NewReader(stream), dir)
	cancel()
	_ = xz.Wait() // It was stopped on purpose; a damaged tarball shows in err.
	return err
}

func copyEFASource(files *tar.Reader, dir string) error {
	for found := false; ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("the kernel's source has no %s", efaDriverDir)
		} else if err != nil {
			return fmt.Errorf("read the kernel's source: %w", err)
		}
		if header.Typeflag != tar.TypeReg || !strings.HasSuffix(path.Dir(header.Name), efaDriverDir) {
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
