package driver

// A LinkLayer is what a port is cabled to.
type LinkLayer uint8

// The link layers, numbered as in the kernel.
const (
	LinkUnspecified LinkLayer = iota
	LinkInfiniBand
	LinkEthernet
)

// A PortState is the logical state of a port.
type PortState uint8

// The states, numbered as in the InfiniBand specification.
const (
	PortDown PortState = iota + 1
	PortInit
	PortArmed
	PortActive
)

// PortAttr describes a port at one moment.
type PortAttr struct {
	State       PortState
	LinkLayer   LinkLayer
	GRHRequired bool // on InfiniBand, every path needs a global route header

	MTU, MaxMTU    int // bytes
	MaxMessageSize int
	BitsPerSecond  uint64

	LID, SubnetManagerLID uint16
	LMC                   uint8

	GIDTableSize, PKeyTableSize int
}

// A GIDType is the protocol that a GID is for.
type GIDType uint8

// The types, numbered as in the kernel.
const (
	GIDInfiniBand GIDType = iota
	GIDRoCEv1
	GIDRoCEv2
	GIDIWARP // The kernel has no such type. Package uverbs makes these entries.
)

// A GIDEntry is an entry of a port's address table.
type GIDEntry struct {
	GID     [16]byte
	Index   int
	Port    uint8
	Type    GIDType
	IfIndex int // zero without a network interface
}
