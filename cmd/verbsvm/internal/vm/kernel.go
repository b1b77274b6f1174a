package vm

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goverbs/goverbs/internal/debian"
)

// Kernel is a kernel that is ready to boot.
type Kernel struct {
	Release string         // as uname -r prints it
	Archive debian.Archive // where it came from; zero for a kernel of the user's
	image   string
	modules string // the directory that holds modules.dep
}

// kernelLayout changes whenever prepared kernels in the cache become unfit.
const kernelLayout = "v2"

func findKernel(ctx context.Context, c *Config) (*Kernel, error) {
	flavour := string(c.Arch)
	if c.Pages == Pages16K {
		flavour += "-16k"
	}
	archive, meta := debian.Archive{Suite: debian.Bookworm, Arch: c.Arch}, "linux-image-"+flavour
	switch c.Kernel {
	case Linux510:
		archive.Suite = debian.Bullseye
	case Linux61:
	case Linux612:
		meta = "linux-image-6.12-" + flavour
	case Newest:
		archive.Suite = debian.TrixieBackports
	default:
		return userKernel(c.Kernel, c.Modules)
	}
	if c.Modules != "" {
		return nil, errors.New("a modules directory goes only with the path of a kernel")
	}
	key := filepath.Join("kernels", c.Kernel+"-"+flavour+"-"+kernelLayout)
	dir, err := debian.Cached(ctx, key, func(dir string) error {
		c.notice("fetching Debian's kernel (%s, %s) into the cache", c.Kernel, flavour)
		return prepareKernel(ctx, archive, meta, dir)
	})
	if err != nil {
		return nil, fmt.Errorf("kernel %s: %w", c.Kernel, err)
	}
	modules, err := onlyMatch(dir, "lib/modules/*")
	if err != nil {
		return nil, err
	}
	return &Kernel{filepath.Base(modules), archive, filepath.Join(dir, "kernel"), modules}, nil
}

// prepareKernel leaves in dir the image, as "kernel", and lib/modules/RELEASE.
func prepareKernel(ctx context.Context, archive debian.Archive, meta, dir string) error {
	if _, err := findTool("depmod", "kmod"); err != nil {
		return err
	}
	if _, err := findTool("xz", "xz-utils"); err != nil {
		return err
	}
	release, packages, err := kernelPackages(ctx, archive, meta)
	if err != nil {
		return err
	}
	unpacked := filepath.Join(dir, "unpacked")
	defer os.RemoveAll(unpacked)
	if err := archive.Extract(ctx, unpacked, packages...); err != nil {
		return err
	}
	order, err := onlyMatch(unpacked, "lib/modules/*/modules.order", "usr/lib/modules/*/modules.order")
	if err != nil {
		return err
	}
	if err := prepareModules(ctx, filepath.Dir(order), dir, release); err != nil {
		return err
	}
	path, err := onlyMatch(unpacked, "boot/vmlinuz-*", "usr/lib/modules/*/vmlinuz")
	if err != nil {
		return err
	}
	image, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "kernel"), unpackImage(ctx, image), 0o644)
}

// kernelPackages follows a metapackage to the packages with the image and the
// modules: one up to Debian 13, several since.
func kernelPackages(ctx context.Context, archive debian.Archive, meta string) (release string, names []string, err error) {
	p, err := archive.Lookup(ctx, meta)
	if err != nil {
		return "", nil, err
	}
	name, err := p.Dependency("linux-image-")
	if err != nil {
		return "", nil, err
	}
	if p, err = archive.Lookup(ctx, name); err != nil {
		return "", nil, err
	}
	release = strings.TrimPrefix(name, "linux-image-")
	parts := slices.DeleteFunc(p.Depends, func(part string) bool { return !strings.HasSuffix(part, release) })
	return release, append(parts, name), nil
}

// Offsets in the header of an x86 bzImage (Documentation/arch/x86/boot.rst).
const (
	bzSetupSectors  = 0x1f1
	bzMagic         = 0x202
	bzVersion       = 0x20e
	bzPayloadOffset = 0x248
	bzPayloadLength = 0x24c
	bzHeaderEnd     = 0x250
	sectorSize      = 512
)

func isBzImage(image []byte) bool {
	return len(image) >= bzHeaderEnd && bytes.HasPrefix(image[bzMagic:], []byte("HdrS"))
}

// unpackImage returns the ELF kernel inside a bzImage. QEMU enters that through
// PVH, which spares the emulated CPU the decompression. Any other image, or one
// for which the host has no decompressor, boots as it is.
func unpackImage(ctx context.Context, image []byte) []byte {
	const sizeSuffix = 4 // the build appends the unpacked size
	if !isBzImage(image) {
		return image
	}
	start := (int64(image[bzSetupSectors])+1)*sectorSize + int64(binary.LittleEndian.Uint32(image[bzPayloadOffset:]))
	end := start + int64(binary.LittleEndian.Uint32(image[bzPayloadLength:])) - sizeSuffix
	if end < start || end > int64(len(image)) {
		return image
	}
	if unpacked, err := decompress(ctx, image[start:end]); err == nil && bytes.HasPrefix(unpacked, []byte("\x7fELF")) {
		return unpacked
	}
	return image
}

// imageRelease returns the release that a bzImage declares, or "".
func imageRelease(image []byte) string {
	if !isBzImage(image) {
		return ""
	}
	start := int(binary.LittleEndian.Uint16(image[bzVersion:])) + sectorSize
	release, _, _ := bytes.Cut(image[min(start, len(image)):], []byte(" "))
	return string(release)
}

func userKernel(path, modules string) (*Kernel, error) {
	image, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("the kernel is not 5.10, 6.1, 6.12, newest or a readable image: %w", err)
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	candidates := []string{modules}
	release := imageRelease(image)
	if modules == "" {
		if release == "" {
			_, release, _ = strings.Cut(filepath.Base(path), "-")
		}
		beside := filepath.Dir(path)
		candidates = []string{
			beside, filepath.Join(beside, "../lib/modules", release),
			filepath.Join(beside, "../usr/lib/modules", release), filepath.Join("/lib/modules", release),
		}
	}
	for _, dir := range candidates {
		if _, err := os.Stat(filepath.Join(dir, "modules.dep")); err == nil {
			dir, err := realPath(dir)
			return &Kernel{Release: release, image: path, modules: dir}, err
		}
	}
	return nil, fmt.Errorf("kernel %s: no modules.dep in %s: name the directory with -modules, and run depmod if it "+
		"lacks that file",
		path, strings.Join(candidates, ", "))
}

// onlyMatch returns the file in dir that the first fitting pattern matches.
func onlyMatch(dir string, patterns ...string) (string, error) {
	for _, pattern := range patterns {
		if matches, _ := fs.Glob(os.DirFS(dir), pattern); len(matches) == 1 {
			return filepath.Join(dir, matches[0]), nil
		}
	}
	return "", fmt.Errorf("%s does not hold exactly one %s", dir, strings.Join(patterns, " or "))
}

// decompress undoes xz, zstd or gzip, and returns other data as it is.
func decompress(ctx context.Context, data []byte) ([]byte, error) {
	for _, format := range []struct{ magic, tool, pkg string }{
		{"\xfd7zXZ\x00", "xz", "xz-utils"}, {"\x28\xb5\x2f\xfd", "zstd", "zstd"}, {"\x1f\x8b", "gzip", "gzip"},
	} {
		if !bytes.HasPrefix(data, []byte(format.magic)) {
			continue
		}
		tool, err := findTool(format.tool, format.pkg)
		if err != nil {
			return nil, err
		}
		cmd := exec.CommandContext(ctx, tool, "-dc")
		cmd.Stdin = bytes.NewReader(data)
		if data, err = cmd.Output(); err != nil {
			return nil, fmt.Errorf("%s: %w", format.tool, err)
		}
		break
	}
	return data, nil
}
