package driver

// Access is a set of rights to memory, and of options of a registration.
type Access uint32

// The flags, numbered as in the kernel. Package uverbs documents them.
const (
	AccessLocalWrite      Access = 1 << 0
	AccessRemoteWrite     Access = 1 << 1
	AccessRemoteRead      Access = 1 << 2
	AccessRemoteAtomic    Access = 1 << 3
	AccessBind            Access = 1 << 4
	AccessZeroBased       Access = 1 << 5
	AccessOnDemand        Access = 1 << 6
	AccessFlushVisible    Access = 1 << 8
	AccessFlushPersistent Access = 1 << 9
	AccessRelaxedOrdering Access = 1 << 20
)

// An MRSpec describes a memory region.
type MRSpec struct {
	PD PD

	// Start is an address of this process, or an offset into device memory or a
	// dma-buf. Memory is the same range, if the CPU can address it.
	Start, Length uint64
	Memory        []byte

	IOVA   uint64 // the address by which work requests know the first byte
	Access Access
}

// An MR is a memory region.
type MR interface {
	Object
	Keys() (lkey, rkey uint32)

	// Reregister changes some parts of the region to what the spec has, which
	// describes all of the result. The keys may change.
	Reregister(MRChanges, MRSpec) error

	// Prefetch faults in ranges of an on-demand region, and waits for that.
	Prefetch(pd PD, forWriting bool, ranges []SGE) error
}

// MRChanges says which parts of a memory region change.
type MRChanges uint32

// The parts, numbered as in the kernel.
const (
	ChangeMemory MRChanges = 1 << iota
	ChangePD
	ChangeAccess
)

// An MWType is 1 or 2.
type MWType uint8

// The types of memory window.
const (
	MWType1 MWType = 1
	MWType2 MWType = 2
)

// An MW is a memory window.
type MW interface {
	Object

	// RKey returns the key that the window was made with. Binding changes its
	// low byte.
	RKey() uint32
}

// A DMABufDevice is a Device with [FeatureDMABuf].
type DMABufDevice interface {
	RegisterDMABuf(fd uintptr, spec MRSpec) (MR, error)
}

// A MemoryAllocator is a Device with [FeatureDeviceMemory].
type MemoryAllocator interface {
	AllocMemory(size int) (Memory, error)
}

// Memory is memory on the device. Ranges lie within it, at any alignment, and
// calls of Read and Write do not overlap.
type Memory interface {
	Object
	Read(p []byte, offset int)
	Write(p []byte, offset int)

	// Register registers a range, whose addresses then start at zero.
	Register(MRSpec) (MR, error)

	// Release frees the mapping, after Destroy.
	Release()
}
