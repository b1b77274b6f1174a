package vm

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// keptModules matches the modules of Debian's kernels that a guest can load,
// along with those they depend on. Drivers for absent hardware are left out.
// Raise kernelLayout with any change to it.
var keptModules = regexp.MustCompile(`^kernel/(crypto/|lib/|arch/\w+/(crypto|lib)/` +
	`|net/(9p|8021q|bridge|core|ipv4|ipv6|netfilter|netlink|packet|rds|sched|smc|tls|unix)/` +
	`|fs/(9p|configfs|fuse|overlayfs)/` +
	`|drivers/(virtio/|char/virtio_console|dma-buf/|net/bonding/` +
	`|net/(dummy|ifb|ipvlan/ipvlan|macvlan|tun|veth|virtio_net|vrf|(vxlan/)?vxlan)\.ko` +
	`|infiniband/(core|sw/(rxe|siw)|hw/(bnxt_re|efa|irdma|mlx5)|ulp/ipoib)/))`)

// prepareModules fills root/lib/modules/RELEASE from a package's directory of
// modules, in the form that is cheapest to load.
func prepareModules(ctx context.Context, from, root, release string) error {
	paths := map[string]string{}
	var pending []string
	err := fs.WalkDir(os.DirFS(from), "kernel", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths[moduleName(path)] = path
			if keptModules.MatchString(path) {
				pending = append(pending, moduleName(path))
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	to := filepath.Join(root, "lib/modules", release)
	for ; len(pending) > 0; pending = pending[1:] {
		path, ok := paths[pending[0]]
		if !ok {
			continue
		}
		delete(paths, pending[0])
		plain, _, _ := strings.Cut(path, ".ko")
		depends, err := prepareModule(ctx, filepath.Join(from, path), filepath.Join(to, plain+".ko"))
		if err != nil {
			return fmt.Errorf("module %s: %w", path, err)
		}
		pending = append(pending, depends...)
	}
	for _, name := range []string{"modules.builtin", "modules.builtin.modinfo", "modules.order"} {
		if err := os.Rename(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	depmod, err := findTool("depmod", "kmod")
	if err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, depmod, "-b", root, release).CombinedOutput(); err != nil {
		return fmt.Errorf("depmod: %w\n%s", err, out)
	}
	return nil
}

func prepareModule(ctx context.Context, from, to string) (depends []string, err error) {
	module, err := readModule(ctx, from)
	if err != nil {
		return nil, err
	}
	if module, depends, err = lightenModule(module); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return nil, err
	}
	return depends, os.WriteFile(to, module, 0o644)
}

func readModule(ctx context.Context, path string) ([]byte, error) {
	module, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return decompress(ctx, module)
}

// lightenModule drops a module's signature and hides its BTF. Checking those is
// most of the cost of loading it under emulation, and apt has already verified
// the package. The code is untouched.
func lightenModule(module []byte) (light []byte, depends []string, err error) {
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return nil, nil, err
	}
	if section := file.Section(".modinfo"); section != nil {
		for field := range bytes.SplitSeq(sectionBytes(module, section), []byte{0}) {
			if list, ok := strings.CutPrefix(string(field), "depends="); ok && list != "" {
				depends = strings.Split(strings.ReplaceAll(list, "-", "_"), ",")
			}
		}
	}
	if section := file.Section(".shstrtab"); section != nil {
		names := sectionBytes(module, section)
		if i := bytes.Index(names, []byte(".BTF\x00")); i >= 0 {
			copy(names[i:], ".btf")
		}
	}
	const lengthSize, infoSize = 4, 12 // struct module_signature ends with the signature's length
	if rest, ok := bytes.CutSuffix(module, []byte("~Module signature appended~\n")); ok && len(rest) >= infoSize {
		if end := int64(len(rest)-infoSize) - int64(binary.BigEndian.Uint32(rest[len(rest)-lengthSize:])); end > 0 {
			module = module[:end]
		}
	}
	return module, depends, nil
}

// sectionBytes returns the part of file that a section occupies, not a copy.
func sectionBytes(file []byte, s *elf.Section) []byte {
	rest := file[min(s.Offset, uint64(len(file))):]
	return rest[:min(s.FileSize, uint64(len(rest)))]
}

func moduleName(path string) string {
	name, _, _ := strings.Cut(filepath.Base(path), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// loadOrder returns the files to load for the named modules, dependencies first.
// A name that ends in "?" is one that not every kernel has.
func (k *Kernel) loadOrder(names []string) ([]string, error) {
	dependencies, err := os.ReadFile(filepath.Join(k.modules, "modules.dep"))
	if err != nil {
		return nil, err
	}
	builtin, err := os.ReadFile(filepath.Join(k.modules, "modules.builtin"))
	if err != nil {
		return nil, err
	}
	needs := map[string][]string{}
	for path := range strings.FieldsSeq(string(builtin)) {
		needs[moduleName(path)] = nil
	}
	for line := range strings.Lines(string(dependencies)) {
		if paths := strings.Fields(strings.Replace(line, ":", " ", 1)); len(paths) > 0 {
			needs[moduleName(paths[0])] = paths
		}
	}
	var order []string
	for _, name := range names {
		name, optional := strings.CutSuffix(name, "?")
		paths, ok := needs[name]
		if !ok && !optional {
			return nil, fmt.Errorf("kernel %s has no module %s: choose another with -kernel", k.image, name)
		}
		for _, path := range slices.Backward(paths) {
			if path = filepath.Join(k.modules, path); !slices.Contains(order, path) {
				order = append(order, path)
			}
		}
	}
	return order, nil
}
