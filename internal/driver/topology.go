package driver

// HostTopology tells what is near what. Its methods fail with [fs.ErrNotExist] for what the host does not have.
type HostTopology interface {
	// Locate finds a PCI device by its address, in the form 0000:3b:00.0.
	Locate(address string) (Location, error)

	// Distances returns how far each NUMA node is from one. Only their order has a meaning.
	Distances(node int) (map[int]int, error)

	// NodeOf returns the NUMA node of the first page of memory, if that is known.
	NodeOf(memory []byte) (node int, ok bool)
}

// A Location is where a device is plugged in. The zero value is nowhere.
type Location struct {
	// PCIPath is the root complex, the bridges and the device, joined by slashes.
	PCIPath string

	NUMANode    int
	HasNUMANode bool
}
