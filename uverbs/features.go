package uverbs

import (
	"fmt"
	"math/bits"
	"strings"

	"github.com/goverbs/goverbs/internal/driver"
)

// Features is a set of things that a device can do.
type Features uint64

// The features.
const (
	FeatureRC           = Features(driver.FeatureRC)           // QPs of type RC
	FeatureUC           = Features(driver.FeatureUC)           // QPs of type UC
	FeatureUD           = Features(driver.FeatureUD)           // QPs of type UD
	FeatureSRD          = Features(driver.FeatureSRD)          // QPs of type SRD
	FeatureXRC          = Features(driver.FeatureXRC)          // XRC domains, SRQs and QPs
	FeatureDC           = Features(driver.FeatureDC)           // DC initiators and targets
	FeatureRawPacket    = Features(driver.FeatureRawPacket)    // QPs of type RawPacket
	FeatureRead         = Features(driver.FeatureRead)         // Batch.Read
	FeatureWrite        = Features(driver.FeatureWrite)        // Batch.Write and WriteImm
	FeatureAtomics      = Features(driver.FeatureAtomics)      // Batch.FetchAdd and CompareSwap
	FeatureAtomicWrite  = Features(driver.FeatureAtomicWrite)  // Batch.AtomicWrite
	FeatureFlush        = Features(driver.FeatureFlush)        // Batch.Flush
	FeatureUnsignaled   = Features(driver.FeatureUnsignaled)   // the flag Unsignaled
	FeatureFence        = Features(driver.FeatureFence)        // the flag Fence
	FeatureSolicited    = Features(driver.FeatureSolicited)    // the flag Solicited and CQ.WaitSolicited
	FeatureSRQ          = Features(driver.FeatureSRQ)          // shared receive queues
	FeatureSRQResize    = Features(driver.FeatureSRQResize)    // SRQ.Resize
	FeatureCQEvents     = Features(driver.FeatureCQEvents)     // CQ.Wait sleeps until an interrupt, not on a timer
	FeatureCQResize     = Features(driver.FeatureCQResize)     // CQ.Resize
	FeatureCQModeration = Features(driver.FeatureCQModeration) // CQ.Moderate
	FeatureTimestamps   = Features(driver.FeatureTimestamps)   // CQConfig.Timestamps and the device's clock
	FeatureWindows      = Features(driver.FeatureWindows)      // memory windows and invalidation
	FeatureReregister   = Features(driver.FeatureReregister)   // MR.Reregister
	FeatureOnDemand     = Features(driver.FeatureOnDemand)     // AccessOnDemand and MR.Prefetch
	FeatureDeviceMemory = Features(driver.FeatureDeviceMemory) // Device.AllocMemory
	FeatureDMABuf       = Features(driver.FeatureDMABuf)       // PD.RegisterDMABuf
	FeatureMulticast    = Features(driver.FeatureMulticast)    // QP.Join
	FeatureTSO          = Features(driver.FeatureTSO)          // Batch.SendTSO
	FeatureChecksum     = Features(driver.FeatureChecksum)     // the flag Checksum
	FeatureFlowSteering = Features(driver.FeatureFlowSteering) // QP.CreateFlow

	FeatureScatterToCQE      = Features(driver.FeatureScatterToCQE)      // QPConfig.ScatterToCQE
	FeatureUnsolicitedWrites = Features(driver.FeatureUnsolicitedWrites) // QPConfig.UnsolicitedWrites
	FeatureImmediate         = Features(driver.FeatureImmediate)         // Batch.SendImm and WriteImm
)

var featureNames = map[Features]string{
	FeatureRC: "RC", FeatureUC: "UC", FeatureUD: "UD", FeatureSRD: "SRD", FeatureXRC: "XRC", FeatureDC: "DC",
	FeatureRawPacket: "RawPacket", FeatureRead: "Read", FeatureWrite: "Write", FeatureAtomics: "Atomics",
	FeatureAtomicWrite: "AtomicWrite", FeatureFlush: "Flush", FeatureUnsignaled: "Unsignaled", FeatureFence: "Fence",
	FeatureSolicited: "Solicited", FeatureSRQ: "SRQ", FeatureSRQResize: "SRQResize", FeatureCQEvents: "CQEvents",
	FeatureCQResize: "CQResize", FeatureCQModeration: "CQModeration", FeatureTimestamps: "Timestamps",
	FeatureWindows: "Windows", FeatureReregister: "Reregister", FeatureOnDemand: "OnDemand",
	FeatureDeviceMemory: "DeviceMemory", FeatureDMABuf: "DMABuf", FeatureMulticast: "Multicast", FeatureTSO: "TSO",
	FeatureChecksum: "Checksum", FeatureFlowSteering: "FlowSteering",
	FeatureScatterToCQE: "ScatterToCQE", FeatureUnsolicitedWrites: "UnsolicitedWrites", FeatureImmediate: "Immediate",
}

// Has reports whether f holds all of wanted.
func (f Features) Has(wanted Features) bool { return f&wanted == wanted }

// String returns the names of the features, joined by "|".
func (f Features) String() string { return joinBits(f, featureNames) }

// joinBits names each bit of a set.
func joinBits[T ~uint8 | ~uint32 | ~uint64](set T, names map[T]string) string {
	if set == 0 {
		return "none"
	}
	var parts []string
	for set != 0 {
		bit := T(1) << bits.TrailingZeros64(uint64(set))
		set &^= bit
		if name, ok := names[bit]; ok {
			parts = append(parts, name)
		} else {
			parts = append(parts, fmt.Sprintf("%#x", uint64(bit)))
		}
	}
	return strings.Join(parts, "|")
}

// Features returns what the device can do.
func (d *Device) Features() Features { return Features(d.traits.Features) }

func (d *Device) require(wanted Features) error {
	if missing := wanted &^ d.Features(); missing != 0 {
		return faultf(ErrNotSupported, "%s (provider %s) does not support the feature %s", d, d.info.Provider, missing)
	}
	return nil
}
