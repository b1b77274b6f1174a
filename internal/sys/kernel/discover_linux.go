//go:build amd64 || arm64

package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

var errNoUverbs = errors.New("it has no verbs device file; load the module with `modprobe ib_uverbs`")

// Nodes asks netlink, and sysfs where a sandbox forbids that.
func (h host) Nodes() ([]driver.Node, error) {
	nodes, err := h.netlink()
	if err != nil {
		if nodes, err = h.nodesBySysfs(); err != nil {
			return nil, err
		}
	}
	for i := range nodes {
		h.complete(&nodes[i])
	}
	slices.SortFunc(nodes, func(a, b driver.Node) int {
		// By length first, so that mlx5_2 comes before mlx5_10.
		stem := func(n driver.Node) string { return strings.TrimRight(n.Name, "0123456789") }
		return cmp.Or(cmp.Compare(stem(a), stem(b)), cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name))
	})
	return nodes, nil
}

// complete turns the name of the device file into a path, and adds what the
// listing left out.
func (h host) complete(n *driver.Node) {
	if link, err := os.Readlink(filepath.Join(h.sysfs, "class/infiniband", n.Name, "device/driver")); err == nil {
		n.Module = filepath.Base(link)
	}
	n.Location = Topology(h.sysfs).locateDevice(n.Name)
	if n.Err != nil {
		return
	}
	if n.Path, n.Err = h.findFile(n); n.Err != nil {
		return
	}
	if err := unix.Faccessat(unix.AT_FDCWD, n.Path, unix.R_OK|unix.W_OK, unix.AT_EACCESS); err != nil {
		n.Err = &fs.PathError{Op: "open", Path: n.Path, Err: err}
	} else if n.Driver == driver.UnknownID {
		n.Driver, n.Err = h.probeDriver(*n)
	}
}

// findFile goes by the device's number, because a container can be given the file under any name.
func (h host) findFile(n *driver.Node) (string, error) {
	usual := filepath.Join(h.dev, n.Path)
	has := func(path string) bool {
		var stat unix.Stat_t
		return unix.Stat(path, &stat) == nil && isFileOf(&stat, n)
	}
	if has(usual) {
		return usual, nil
	}
	names, _ := entries(h.dev) // Without a list, the usual name says what is wrong.
	for _, name := range names {
		if path := filepath.Join(h.dev, name); n.Number != 0 && has(path) {
			return path, nil
		}
	}
	if unix.Access(usual, unix.F_OK) == nil {
		return usual, errOtherDevice(usual)
	}
	return usual, nil
}

func isFileOf(stat *unix.Stat_t, n *driver.Node) bool {
	return n.Number == 0 || stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == n.Number
}

func errOtherDevice(path string) error {
	return fmt.Errorf("%s is not this device's file, whatever its name: %w", path, fs.ErrNotExist)
}

// probeDriver finds the driver id, which sysfs lacks. The kernel checks that
// id before it looks a method up, so for a method that does not exist it
// answers EINVAL to every id but the right one.
func (h host) probeDriver(n driver.Node) (driver.ID, error) {
	const (
		noMethod = 0xfff
		lastID   = 63 // Linux has given out about twenty.
	)
	file, err := h.Open(n)
	if err != nil {
		return driver.UnknownID, err
	}
	defer func() { _ = file.Close() }()
	for id := driver.UnknownID + 1; id <= lastID; id++ {
		err := (&Context{file: file, driver: ioctl.DriverID(id)}).Invoke(abi.ObjectDevice, noMethod)
		if errors.Is(err, unix.EPROTONOSUPPORT) {
			return id, nil
		}
		if !errors.Is(err, unix.EINVAL) {
			return driver.UnknownID, err
		}
	}
	return driver.UnknownID, nil
}

func (h host) nodesBySysfs() ([]driver.Node, error) {
	files, err := h.verbsFiles()
	if err != nil {
		return nil, err
	}
	names, err := entries(filepath.Join(h.sysfs, "class/infiniband"))
	if err != nil {
		return nil, err
	}
	nodes := make([]driver.Node, len(names))
	for i, name := range names {
		nodes[i] = driver.Node{Name: name, Index: -1, Path: files[name]}
		if nodes[i].Path == "" {
			nodes[i].Err = errNoUverbs
		} else {
			version, _ := readLine(filepath.Join(h.sysfs, "class/infiniband_verbs", files[name], "abi_version"))
			nodes[i].ABI, _ = strconv.Atoi(version)
			nodes[i].Number = readDeviceNumber(filepath.Join(h.sysfs, "class/infiniband_verbs", files[name], "dev"))
		}
		guid, _ := readLine(filepath.Join(h.sysfs, "class/infiniband", name, "node_guid"))
		nodes[i].GUID, _ = strconv.ParseUint(strings.ReplaceAll(guid, ":", ""), 16, 64)
	}
	return nodes, nil
}

// readDeviceNumber reads the form "231:192". It returns zero for anything else.
func readDeviceNumber(path string) uint64 {
	var major, minor uint32
	text, _ := readLine(path)
	if _, err := fmt.Sscanf(text, "%d:%d", &major, &minor); err != nil {
		return 0
	}
	return unix.Mkdev(major, minor)
}

// verbsFiles maps the name of each device to that of its file.
func (h host) verbsFiles() (map[string]string, error) {
	dir := filepath.Join(h.sysfs, "class/infiniband_verbs")
	names, err := entries(dir)
	files := map[string]string{}
	for _, name := range names {
		if device, err := readLine(filepath.Join(dir, name, "ibdev")); err == nil {
			files[device] = name
		}
	}
	return files, err
}

// entries lists a directory, which is absent when no RDMA module is loaded.
func entries(dir string) ([]string, error) {
	list, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list RDMA devices: %w", err)
	}
	names := make([]string, len(list))
	for i, entry := range list {
		names[i] = entry.Name()
	}
	return names, nil
}
