package kernel

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"

	"github.com/goverbs/goverbs/internal/driver"
)

// currentName returns the name that a device has now, as far as the kernel tells.
func currentName(n driver.Node) string {
	if name, err := DeviceName(n.Index); err == nil {
		return name
	}
	return n.Name
}

func portsDir(n driver.Node) string {
	return filepath.Join("/sys/class/infiniband", currentName(n), "ports")
}

// QueryPKeys reads sysfs, which alone offers the partition table.
func (d *Device) QueryPKeys(port uint8, count int) ([]uint16, error) {
	dir, keys := portsDir(d.Kernel.node), make([]uint16, count)
	for i := range keys {
		text, err := readLine(fmt.Sprintf("%s/%d/pkeys/%d", dir, port, i))
		if err != nil {
			return nil, err
		}
		key, err := strconv.ParseUint(text, 0, 16)
		if err != nil {
			return nil, err
		}
		keys[i] = uint16(key)
	}
	return keys, nil
}

// SysfsGIDs is [driver.Host.GIDs]. It leaves out the types and the interfaces.
func SysfsGIDs(n driver.Node) (table []driver.GIDEntry, _ error) {
	dir := portsDir(n)
	ports, err := os.ReadDir(dir)
	for port := 1; port <= len(ports); port++ {
		for index := range math.MaxUint8 + 1 {
			text, err := readLine(fmt.Sprintf("%s/%d/gids/%d", dir, port, index))
			if errors.Is(err, fs.ErrNotExist) {
				break
			}
			if addr, err := netip.ParseAddr(text); err == nil && !addr.IsUnspecified() {
				table = append(table, driver.GIDEntry{GID: addr.As16(), Index: index, Port: uint8(port)})
			}
		}
	}
	return table, err
}
