// Package counters reads the port and hardware counters of RDMA devices from sysfs.
package counters

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"
)

// Dir is where Linux lists RDMA devices.
const Dir = "/sys/class/infiniband"

// A Group is a family of counters.
type Group string

// The groups.
const (
	Port     Group = "port" // defined by the InfiniBand specification
	Hardware Group = "hw"   // defined by the driver
)

// ID names a counter.
type ID struct {
	Device string `json:"device"`
	Port   int    `json:"port"` // zero for a counter of the whole device
	Group  Group  `json:"group"`
	Name   string `json:"name"`
}

// A Counter is one reading.
type Counter struct {
	ID
	Value uint64   `json:"value"`
	Rate  *float64 `json:"perSecond,omitempty"` // set by [SetRates]
}

// Read returns the counters of one device, or of all if device is empty. sysfs is [Dir].
func Read(sysfs fs.FS, device string) ([]Counter, error) {
	devices, err := fs.ReadDir(sysfs, ".")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is missing: mount sysfs, or load an RDMA driver", Dir)
	} else if err != nil {
		return nil, err
	}
	var all []Counter
	var names []string
	found := false
	for _, d := range devices {
		names = append(names, d.Name())
		if device == "" || device == d.Name() {
			all, found = append(all, readDevice(sysfs, d.Name())...), true
		}
	}
	switch {
	case len(names) == 0:
		return nil, errors.New("no RDMA device; run 'goverbs doctor'")
	case !found:
		return nil, fmt.Errorf("no device %q; there is %s", device, strings.Join(names, ", "))
	}
	return all, nil
}

func readDevice(sysfs fs.FS, device string) []Counter {
	all := readGroup(sysfs, path.Join(device, "hw_counters"), ID{Device: device, Group: Hardware})
	ports, _ := fs.ReadDir(sysfs, path.Join(device, "ports"))
	for _, p := range ports {
		if number, err := strconv.Atoi(p.Name()); err == nil {
			dir := path.Join(device, "ports", p.Name())
			all = append(all, readGroup(sysfs, path.Join(dir, "counters"), ID{device, number, Port, ""})...)
			all = append(all, readGroup(sysfs, path.Join(dir, "hw_counters"), ID{device, number, Hardware, ""})...)
		}
	}
	return all
}

// readGroup skips what it cannot read: drivers list counters that they do not
// have, and answer "N/A" or an error for them.
func readGroup(sysfs fs.FS, dir string, id ID) (group []Counter) {
	files, _ := fs.ReadDir(sysfs, dir)
	for _, f := range files {
		if id.Name = f.Name(); id.Name == "lifespan" { // a setting
			continue
		}
		text, _ := fs.ReadFile(sysfs, path.Join(dir, id.Name))
		if value, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
			group = append(group, Counter{ID: id, Value: value})
		}
	}
	return group
}

// SetRates gives each counter of now its rate since before. One that is new, or
// has been reset, gets none.
func SetRates(now, before []Counter, elapsed time.Duration) {
	previous := make(map[ID]uint64, len(before))
	for _, c := range before {
		previous[c.ID] = c.Value
	}
	for i, c := range now {
		if old, ok := previous[c.ID]; ok && old <= c.Value {
			now[i].Rate = new(float64(c.Value-old) / elapsed.Seconds())
		}
	}
}
