package kernel

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/goverbs/goverbs/internal/driver"
)

// pciPath matches the part of a path in sysfs from a root complex to the last PCI device. Intel's VMD has longer
// domains.
var pciPath = regexp.MustCompile(`pci[0-9a-f]+:[0-9a-f]{2}/(.*/)?[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]`)

// A Topology reads the sysfs that is mounted at its path.
type Topology string

// Locate implements [driver.HostTopology].
func (t Topology) Locate(address string) (driver.Location, error) {
	return locate(filepath.Join(string(t), "bus/pci/devices", address))
}

// locateDevice finds an RDMA device, or for a software one its network interface.
func (t Topology) locateDevice(name string) driver.Location {
	dir := filepath.Join(string(t), "class/infiniband", name)
	if parent, err := readLine(filepath.Join(dir, "parent")); err == nil {
		dir = filepath.Join(string(t), "class/net", parent)
	}
	location, _ := locate(dir) // Without sysfs it is nowhere.
	return location
}

func locate(link string) (driver.Location, error) {
	path, err := filepath.EvalSymlinks(link)
	span := pciPath.FindStringIndex(path)
	if err != nil || span == nil {
		return driver.Location{}, err
	}
	location := driver.Location{PCIPath: path[span[0]:span[1]]}
	text, _ := readLine(filepath.Join(path[:span[1]], "numa_node"))
	if node, err := strconv.Atoi(text); err == nil && node >= 0 {
		location.NUMANode, location.HasNUMANode = node, true
	}
	return location, nil
}

// Distances implements [driver.HostTopology]. The file has one for each node that is online, in their order.
func (t Topology) Distances(from int) (map[int]int, error) {
	dir := filepath.Join(string(t), "devices/system/node")
	text, err := readLine(fmt.Sprintf("%s/node%d/distance", dir, from))
	if err != nil {
		return nil, err
	}
	list, err := os.ReadDir(dir)
	var nodes []int
	for _, entry := range list {
		if node, err := strconv.Atoi(strings.TrimPrefix(entry.Name(), "node")); err == nil {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	distances := map[int]int{}
	for i, field := range strings.Fields(text) {
		if distance, err := strconv.Atoi(field); err == nil && i < len(nodes) {
			distances[nodes[i]] = distance
		}
	}
	return distances, err
}
