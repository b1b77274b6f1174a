package uverbs

import "github.com/goverbs/goverbs/internal/driver"

// Access is a set of rights to memory. The device may always read registered
// memory on behalf of its own process, so zero is right for send buffers.
type Access uint32

// The rights, and the options of a registration.
const (
	// AccessLocalWrite lets memory take receives and the results of reads
	// and atomics. Every right to change it remotely implies this one. On
	// iWARP, where the peer writes a read's data, that needs AccessRemoteWrite.
	AccessLocalWrite   = Access(driver.AccessLocalWrite)
	AccessRemoteWrite  = Access(driver.AccessRemoteWrite)
	AccessRemoteRead   = Access(driver.AccessRemoteRead)
	AccessRemoteAtomic = Access(driver.AccessRemoteAtomic)

	// AccessFlushVisible and AccessFlushPersistent allow a peer's Batch.Flush.
	// The latter is for persistent memory only.
	AccessFlushVisible    = Access(driver.AccessFlushVisible)
	AccessFlushPersistent = Access(driver.AccessFlushPersistent)

	// AccessBind lets windows be bound to the memory.
	AccessBind = Access(driver.AccessBind)

	// AccessZeroBased makes a window of type 2 start at address zero.
	AccessZeroBased = Access(driver.AccessZeroBased)

	// AccessOnDemand pins nothing: the device faults pages in as it needs them.
	// On rxe, Linux 7.3 misplaces data that does not start on a page boundary.
	AccessOnDemand = Access(driver.AccessOnDemand)

	// AccessRelaxedOrdering lets the bytes of a transfer land in any order,
	// which is faster on some machines. A device without it ignores it.
	AccessRelaxedOrdering = Access(driver.AccessRelaxedOrdering)
)

const (
	// accessHost is no right. It marks a registration whose memory the CPU can address.
	accessHost Access = 1 << 31
	// accessSink marks one that can take the data of a read.
	accessSink  Access = 1 << 30
	accessMarks        = accessHost | accessSink

	accessFlush   = AccessFlushVisible | AccessFlushPersistent
	accessChanges = AccessRemoteWrite | AccessRemoteAtomic
	accessRemote  = accessChanges | AccessRemoteRead | accessFlush
	accessOfMR    = accessRemote | AccessLocalWrite | AccessBind | AccessOnDemand | AccessRelaxedOrdering
)

var accessNames = map[Access]string{
	AccessLocalWrite: "LocalWrite", AccessRemoteWrite: "RemoteWrite", AccessRemoteRead: "RemoteRead",
	AccessRemoteAtomic: "RemoteAtomic", AccessFlushVisible: "FlushVisible", AccessFlushPersistent: "FlushPersistent",
	AccessBind: "Bind", AccessZeroBased: "ZeroBased", AccessOnDemand: "OnDemand",
	AccessRelaxedOrdering: "RelaxedOrdering",
}

// String returns the names of the rights, joined by "|".
func (a Access) String() string { return joinBits(a, accessNames) }

// accessFeatures says which feature each right needs.
var accessFeatures = map[Access]Features{
	AccessRemoteWrite: FeatureWrite, AccessRemoteRead: FeatureRead, AccessRemoteAtomic: FeatureAtomics,
	AccessFlushVisible: FeatureFlush, AccessFlushPersistent: FeatureFlush,
	AccessBind: FeatureWindows, AccessOnDemand: FeatureOnDemand,
}

// checkAccess refuses rights outside allowed, and those that the device lacks.
func (d *Device) checkAccess(a, allowed Access) error {
	if extra := a &^ allowed; extra != 0 {
		return faultf(ErrInvalid, "the access %s does not apply here", extra)
	}
	var needed Features
	for right, feature := range accessFeatures {
		if a&right != 0 {
			needed |= feature
		}
	}
	return d.require(needed)
}

// remoteAccess returns all the rights that the device can grant a peer.
func (d *Device) remoteAccess() (a Access) {
	for right, feature := range accessFeatures {
		if d.Features().Has(feature) {
			a |= right
		}
	}
	return a & accessRemote
}

// complete adds the rights that others imply.
func (a Access) complete() Access {
	if a&accessChanges != 0 {
		a |= AccessLocalWrite
	}
	return a
}
