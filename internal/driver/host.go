package driver

import (
	"io"
	"net"
	"net/netip"
)

// A Host is a machine with RDMA devices: this one, or one of a test's fabric.
type Host interface {
	// Nodes lists the devices in the order of their names.
	Nodes() ([]Node, error)

	// Open opens a node that has no Err.
	Open(Node) (Device, error)

	// GIDs is [Device.QueryGIDs] for a node that cannot be opened. It may be slow.
	GIDs(Node) ([]GIDEntry, error)

	// Quotas returns the limits that the process's control groups put on a node.
	Quotas(Node) []Quota

	// Counters reads a node's counters.
	Counters(Node) ([]Reading, error)

	HostTopology
	HostNetwork
	HostMemory
	ConnectionManager
}

// A HostNetwork is the part of a host's IP stack that RoCE relies on.
type HostNetwork interface {
	// Interfaces returns the network interfaces of the caller's network namespace.
	Interfaces() ([]Interface, error)

	// RouteSource returns the address that the host would send to a peer from.
	RouteSource(peer netip.Addr) (netip.Addr, error)

	// JoinGroup keeps a network interface in an IP multicast group.
	JoinGroup(ifIndex int, group netip.Addr) (io.Closer, error)
}

// An Interface is a network interface.
type Interface struct {
	Index int
	Name  string
	MAC   net.HardwareAddr
	Addrs []netip.Addr // without zones
}

// A Quota is one limit of an rdma control group.
type Quota struct {
	Group     string // the path of the control group
	Resource  string // "hca_handle" or "hca_object"
	Used, Max int
}

// HostMemory is memory outside Go's heap, and the limits on pinning it.
type HostMemory interface {
	// Map returns zeroed memory that starts on a page. MapHuge does the same on
	// huge pages, of which size is a multiple. Unmap releases either, or nil.
	Map(size int) ([]byte, error)
	MapHuge(size int) ([]byte, error)
	Unmap([]byte)

	// HugePageSize returns zero if there are no huge pages.
	HugePageSize() int

	// MemoryBytes returns the size of memory and swap, or zero if it is unknown.
	MemoryBytes() uint64

	Memlock() Memlock
}

// Memlock is the state of RLIMIT_MEMLOCK.
type Memlock struct {
	Limit, Pinned uint64 // bytes
	Limited       bool   // there is a limit
	Exempt        bool   // the caller has CAP_IPC_LOCK
}

// A Node is an RDMA device as discovery finds it.
type Node struct {
	Name     string
	Index    int // the kernel's index, or -1 if it is unknown
	GUID     uint64
	Provider string // empty if there is none
	Err      error  // why the device cannot be opened
	Location Location
	NoCM     bool // The connection manager does not serve the device.
	IWARP    bool // Its driver can speak iWARP.

	// The rest describes a device of the kernel.
	Path   string // of the device file
	Number uint64 // the major and minor number of that file, or zero if they are unknown
	Driver ID
	ABI    int    // the version of the driver's interface, or zero if it is unknown
	Module string // the kernel's name for the driver, where sysfs tells it
}

// An ID is the kernel's number for a driver, of its enum rdma_driver_id.
type ID uint8

// UnknownID is the ID of a driver that discovery could not identify.
const UnknownID ID = 0

// A HostRef carries a Host inside a uverbs.Host, which has the same underlying
// type. That keeps this package out of the public API. The zero value stands for
// this machine.
type HostRef struct{ host Host }

// RefTo returns the reference to h, whose dynamic type must be comparable.
func RefTo(h Host) HostRef { return HostRef{h} }

// Host returns nil for this machine.
func (r HostRef) Host() Host { return r.host }

// Same reports whether two nodes of one host are the same device. Its name can change, and two software devices can
// have one GUID, so the index decides where it is known.
func (n Node) Same(other Node) bool {
	if n.Index >= 0 && other.Index >= 0 {
		return n.Index == other.Index
	}
	return n.GUID == other.GUID && (n.GUID != 0 || n.Name == other.Name)
}

// A Reading is the value of a counter.
type Reading struct {
	Port     int  // zero for a counter of the whole device
	Hardware bool // The driver defines it, and not the InfiniBand specification.
	Name     string
	Value    uint64
}
