package fabric

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
)

// A Model is a kind of device.
type Model uint8

// The models.
const (
	ConnectX Model = iota + 1
	ConnectXInfiniBand
	EFA
)

func (m Model) String() string {
	switch m {
	case ConnectX:
		return "ConnectX"
	case ConnectXInfiniBand:
		return "ConnectXInfiniBand"
	case EFA:
		return "EFA"
	}
	return fmt.Sprintf("Model(%d)", uint8(m))
}

func (m Model) link() driver.LinkLayer {
	switch m {
	case ConnectX:
		return driver.LinkEthernet
	case ConnectXInfiniBand:
		return driver.LinkInfiniBand
	default:
		return driver.LinkUnspecified
	}
}

const (
	largestMTU = 4096

	connectXMessageSize = 1 << 30
	connectXRetries     = 6 // With a timeout of 268 ms, a test waits 2 s for a dead peer, where a card takes 8.
	efaMessageSize      = 8928

	// How long an EFA tries is up to its firmware. These give about two seconds, as an RC QP's defaults do.
	efaAckTimeout = 268 * time.Millisecond
	efaRetries    = 6
	efaRNRDelay   = 100 * time.Microsecond
)

func (m Model) info() driver.Info {
	if m == EFA {
		return driver.Info{
			Features: driver.FeatureUD | driver.FeatureSRD | driver.FeatureRead | driver.FeatureWrite |
				driver.FeatureCQEvents | driver.FeatureDMABuf | driver.FeatureUnsolicitedWrites | driver.FeatureImmediate,
			RefusesPostsInError: true,
			Firmware:            "0.0.0", VendorID: 0x1d0f, PartID: 0xefa1, CompletionVectors: 2,
			MaxPDs: 128, MaxMRs: 1 << 16, MaxCQs: 512, MaxQPs: 256, MaxAHs: 1024, MaxMRSize: 1 << 36,
			MaxCQDepth: 1 << 15, MaxQPDepth: 1024, MaxSGE: 2, MaxReadSGE: 1, MaxWriteSGE: 1, MaxInline: 32,
			MaxSendSize: efaMessageSize, MaxRDMASize: 1 << 30, MaxQPNumber: math.MaxUint16,
		}
	}
	return driver.Info{
		Features: driver.FeatureRC | driver.FeatureUC | driver.FeatureUD | driver.FeatureXRC | driver.FeatureDC |
			driver.FeatureRead | driver.FeatureWrite | driver.FeatureAtomics | driver.FeatureUnsignaled |
			driver.FeatureFence | driver.FeatureSolicited | driver.FeatureImmediate | driver.FeatureSRQ | driver.FeatureCQEvents |
			driver.FeatureCQResize | driver.FeatureCQModeration | driver.FeatureTimestamps | driver.FeatureWindows |
			driver.FeatureReregister | driver.FeatureDeviceMemory | driver.FeatureDMABuf | driver.FeatureMulticast |
			driver.FeatureScatterToCQE,
		Firmware: "0.0.0", VendorID: 0x02c9, PartID: 4119, CompletionVectors: 8, ClockHz: uint64(time.Second),
		MaxPDs: 1 << 23, MaxMRs: 1 << 22, MaxMWs: 1 << 22, MaxCQs: 1 << 24, MaxQPs: 1 << 17, MaxSRQs: 1 << 23,
		MaxAHs: math.MaxInt32, MaxMulticastGroups: 1 << 21, MaxMRSize: math.MaxUint64, MaxDeviceMemory: 128 << 10,
		MaxCQDepth: 1<<22 - 1, MaxQPDepth: 1 << 15, MaxSRQDepth: 1<<15 - 1,
		MaxSGE: 30, MaxReadSGE: 30, MaxSRQSGE: 31, MaxInline: 828, MaxReads: 16, MaxInboundReads: 16,
		MaxModerationCount: math.MaxUint16, MaxModerationPeriod: 4095 * time.Microsecond,
		AckTimeout: defaultPathTimeout, Retries: connectXRetries, LastReceiveEvent: true,
	}
}

// narrow takes features away, with their limits, and lowers other limits to those that are not zero.
func narrow(info *driver.Info, without driver.Features, limits *driver.Info) error {
	info.Features &^= without
	if limits.MaxMRSize > info.MaxMRSize {
		return fmt.Errorf("the limit MaxMRSize is %d, and can only be lowered from %d", limits.MaxMRSize,
			info.MaxMRSize)
	}
	info.MaxMRSize = cmp.Or(limits.MaxMRSize, info.MaxMRSize)
	for _, l := range []struct {
		name    string
		field   *int
		wanted  int
		feature driver.Features
	}{
		{"MaxPDs", &info.MaxPDs, limits.MaxPDs, 0},
		{"MaxMRs", &info.MaxMRs, limits.MaxMRs, 0},
		{"MaxMWs", &info.MaxMWs, limits.MaxMWs, driver.FeatureWindows},
		{"MaxCQs", &info.MaxCQs, limits.MaxCQs, 0},
		{"MaxQPs", &info.MaxQPs, limits.MaxQPs, 0},
		{"MaxSRQs", &info.MaxSRQs, limits.MaxSRQs, driver.FeatureSRQ},
		{"MaxAHs", &info.MaxAHs, limits.MaxAHs, 0},
		{"MaxCQDepth", &info.MaxCQDepth, limits.MaxCQDepth, 0},
		{"MaxQPDepth", &info.MaxQPDepth, limits.MaxQPDepth, 0},
		{"MaxSRQDepth", &info.MaxSRQDepth, limits.MaxSRQDepth, driver.FeatureSRQ},
		{"MaxSGE", &info.MaxSGE, limits.MaxSGE, 0},
		{"MaxReadSGE", &info.MaxReadSGE, limits.MaxReadSGE, driver.FeatureRead},
		{"MaxSRQSGE", &info.MaxSRQSGE, 0, driver.FeatureSRQ},
		{"MaxInline", &info.MaxInline, limits.MaxInline, 0},
		{"MaxReads", &info.MaxReads, limits.MaxReads, driver.FeatureRC},
		{"MaxReads", &info.MaxInboundReads, limits.MaxReads, driver.FeatureRC},
		{"MaxRDMASize", &info.MaxRDMASize, limits.MaxRDMASize, 0},
		{"MaxMulticastGroups", &info.MaxMulticastGroups, 0, driver.FeatureMulticast},
		{"MaxDeviceMemory", &info.MaxDeviceMemory, 0, driver.FeatureDeviceMemory},
		{"MaxModerationCount", &info.MaxModerationCount, 0, driver.FeatureCQModeration},
	} {
		if without&l.feature != 0 {
			*l.field = 0
		}
		most := *l.field
		if l.field == &info.MaxRDMASize {
			most = cmp.Or(most, connectXMessageSize)
		}
		if l.wanted < 0 || l.wanted > most {
			return fmt.Errorf("the limit %s is %d, and must be from 0 to the model's %d", l.name, l.wanted, most)
		}
		*l.field = cmp.Or(l.wanted, *l.field)
	}
	if without&driver.FeatureCQModeration != 0 {
		info.MaxModerationPeriod = 0
	}
	return nil
}
