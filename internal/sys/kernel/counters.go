package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// Counters is [driver.Host.Counters]. Without sysfs it asks netlink, which has only the hardware counters of ports.
func Counters(n driver.Node) ([]driver.Reading, error) {
	dir := filepath.Dir(portsDir(n))
	if _, err := os.Stat(dir); err == nil {
		return sysfsCounters(os.DirFS(dir)), nil
	}
	return netlinkCounters(n.Index)
}

func sysfsCounters(device fs.FS) []driver.Reading {
	all := readCounters(device, "hw_counters", driver.Reading{Hardware: true})
	ports, _ := fs.ReadDir(device, "ports")
	for _, p := range ports {
		if number, err := strconv.Atoi(p.Name()); err == nil {
			dir := "ports/" + p.Name()
			all = append(all, readCounters(device, dir+"/counters", driver.Reading{Port: number})...)
			all = append(all, readCounters(device, dir+"/hw_counters", driver.Reading{Port: number, Hardware: true})...)
		}
	}
	return all
}

// readCounters skips what it cannot read: drivers list counters that they do not have, and answer "N/A" or an error.
func readCounters(device fs.FS, dir string, r driver.Reading) (group []driver.Reading) {
	files, _ := fs.ReadDir(device, dir)
	for _, f := range files {
		text, _ := fs.ReadFile(device, dir+"/"+f.Name())
		value, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
		if err == nil && f.Name() != "lifespan" { // That one is a setting.
			r.Name, r.Value = f.Name(), value
			group = append(group, r)
		}
	}
	return group
}

// netlinkCounters follows stat_get_doit_default_counter in core/nldev.c.
func netlinkCounters(index int) (all []driver.Reading, _ error) {
	device, err := query(abi.NldevCmdGet, false, netlinkAttrs{abi.NldevAttrDevIndex: indexAttr(index)})
	if err != nil || len(device) == 0 {
		return nil, fmt.Errorf("sysfs does not show the device, and netlink does not answer: %w",
			cmp.Or(err, errMalformed))
	}
	for port := 1; port <= int(device[0].number(abi.NldevAttrPortIndex)); port++ {
		replies, err := query(abi.NldevCmdStatGet, false,
			netlinkAttrs{abi.NldevAttrDevIndex: indexAttr(index), abi.NldevAttrPortIndex: indexAttr(port)})
		if errors.Is(err, syscall.EINVAL) { // The driver has no counters.
			continue
		}
		entries, err := tables(replies, abi.NldevAttrStatHwcounters, err)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			name, value := e.text(abi.NldevAttrStatHwcounterEntryName), e.number(abi.NldevAttrStatHwcounterEntryValue)
			all = append(all, driver.Reading{Port: port, Hardware: true, Name: name, Value: value})
		}
	}
	return all, nil
}

// tables joins the entries of one table in all replies, unless the query has failed.
func tables(replies []netlinkAttrs, id attrID, failed error) (all []netlinkAttrs, _ error) {
	for _, reply := range replies {
		entries, err := reply.table(id)
		all, failed = append(all, entries...), cmp.Or(failed, err)
	}
	return all, failed
}
