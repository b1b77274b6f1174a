package driver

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
	FeatureScatterToCQE
	FeatureUnsolicitedWrites
	FeatureImmediate
)
