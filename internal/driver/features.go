package driver

import (
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// Features is a set of things that a device can do.
type Features uint64

// The features. Package uverbs documents them.
const (
	FeatureRC Features = 1 << iota
	FeatureUC
	FeatureUD
	FeatureSRD
	FeatureXRC
	FeatureDC
	FeatureRawPacket
	FeatureRead
	FeatureWrite
	FeatureAtomics
	FeatureAtomicWrite
	FeatureFlush
	FeatureUnsignaled
	FeatureFence
	FeatureSolicited
	FeatureSRQ
	FeatureSRQResize
	FeatureCQEvents
	FeatureCQResize
	FeatureCQModeration
	FeatureTimestamps
	FeatureWindows
	FeatureReregister
	FeatureOnDemand
	FeatureDeviceMemory
	FeatureDMABuf
	FeatureMulticast
	FeatureTSO
	FeatureChecksum
	FeatureFlowSteering
)

// Reported returns the features that the kernel's generic attributes announce:
// XRC, atomics, atomic write, flush, SRQ and its resize, moderation,
// timestamps, windows, on-demand paging, device memory, multicast, checksums
// and flow steering. A provider drops those that it lacks and adds the others.
func Reported(a *kernel.DeviceAttr) Features {
	has := func(flag uint64) bool { return a.DeviceCapFlagsEx&flag != 0 }
	var features Features
	for feature, present := range map[Features]bool{
		FeatureXRC:          has(abi.DeviceXRC),
		FeatureAtomics:      a.Base.AtomicCap != abi.AtomicNone,
		FeatureAtomicWrite:  has(abi.DeviceAtomicWrite),
		FeatureFlush:        has(abi.DeviceFlushGlobal),
		FeatureSRQ:          a.Base.MaxSRQ > 0,
		FeatureSRQResize:    has(abi.DeviceSRQResize),
		FeatureCQModeration: a.CQModerationCaps.MaxCQModerationCount > 0,
		FeatureTimestamps:   a.TimestampMask != 0 && a.HCACoreClock != 0,
		FeatureWindows:      has(abi.DeviceMemWindow),
		FeatureOnDemand:     a.ODPCaps.GeneralCaps&abi.ODPSupport != 0,
		FeatureDeviceMemory: a.MaxDMSize > 0,
		FeatureMulticast:    a.Base.MaxMcastGrp > 0,
		FeatureChecksum:     has(abi.DeviceRawIPCsum),
		FeatureFlowSteering: has(abi.DeviceManagedFlowSteering),
	} {
		if present {
			features |= feature
		}
	}
	return features
}
