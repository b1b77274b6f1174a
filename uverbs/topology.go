package uverbs

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/goverbs/goverbs/internal/driver"
)

// DevicesNearNode returns the usable devices that are nearest to a NUMA node: several if they are equally near, and all
// if the machine does not tell.
func DevicesNearNode(node int) ([]DeviceInfo, error) { return Host{}.DevicesNearNode(node) }

// DevicesNearNode is [DevicesNearNode] for this host.
func (h Host) DevicesNearNode(node int) ([]DeviceInfo, error) {
	near, err := h.nearest(driver.Location{NUMANode: node, HasNUMANode: true})
	return near, failure("find the nearest devices", subject(fmt.Sprint("NUMA node ", node)), err)
}

// DevicesNearPCI returns the usable devices that are nearest to a PCI device, such as a GPU: those that share the most
// bridges with it, or else the nearest NUMA node. It takes the address as sysfs, lspci and nvidia-smi print it.
func DevicesNearPCI(address string) ([]DeviceInfo, error) { return Host{}.DevicesNearPCI(address) }

// DevicesNearPCI is [DevicesNearPCI] for this host.
func (h Host) DevicesNearPCI(address string) (near []DeviceInfo, err error) {
	var from driver.Location
	canonical, err := parsePCIAddress(address)
	if err == nil {
		from, err = h.system().Locate(canonical)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = faultf(ErrInvalid, "there is no PCI device at %s, or /sys does not show it", canonical)
	}
	if err == nil {
		near, err = h.nearest(from)
	}
	return near, failure("find the nearest devices", subject("PCI device"), err)
}

var pciAddress = regexp.MustCompile(`^(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})\.([0-7])$`)

func parsePCIAddress(text string) (string, error) {
	parts := pciAddress.FindStringSubmatch(strings.ToLower(strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))))
	if parts == nil {
		return "", faultf(ErrInvalid, "%.40q is not of the form 0000:3b:00.0", text)
	}
	return fmt.Sprintf("%04s:%02s:%02s.%s", strings.TrimLeft(parts[1], "0"), parts[2], parts[3], parts[4]), nil
}

func (h Host) nearest(from driver.Location) (near []DeviceInfo, err error) {
	var distances map[int]int
	if from.HasNUMANode {
		if distances, err = h.system().Distances(from.NUMANode); err != nil {
			return nil, explainf(ErrInvalid, err, "the machine has no NUMA node %d, or /sys does not show it",
				from.NUMANode)
		}
	}
	nodes, err := h.system().Nodes()
	if err != nil {
		return nil, err
	}
	least := []int{math.MaxInt}
	for _, n := range nodes {
		distance, known := distances[n.Location.NUMANode]
		if !known || !n.Location.HasNUMANode {
			distance = math.MaxInt
		}
		remoteness := []int{-sharedBridges(from, n.Location), distance}
		switch order := slices.Compare(remoteness, least); {
		case n.Err != nil:
		case order < 0:
			near, least = []DeviceInfo{describe(n)}, remoteness
		case order == 0:
			near = append(near, describe(n))
		}
	}
	if len(near) == 0 {
		return nil, faultf(ErrNoDevice, "this machine has no usable RDMA device")
	}
	return near, nil
}

// sharedBridges counts the root complex too.
func sharedBridges(a, b driver.Location) (n int) {
	x, y := strings.Split(a.PCIPath, "/"), strings.Split(b.PCIPath, "/")
	for a.PCIPath != "" && n < min(len(x), len(y)) && x[n] == y[n] {
		n++
	}
	return n
}
