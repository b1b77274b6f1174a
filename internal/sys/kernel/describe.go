package kernel

import (
	"errors"
	"fmt"
	"math"
	"syscall"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// DeviceAttr is the answer to the extended device query. After the plain one,
// only Base is filled.
type DeviceAttr = abi.ExQueryDeviceResp

// QueryDevice tries the extended query, and then the plain one, which leaves
// p.Out as it was.
func (c *Context) QueryDevice(p Payload) (DeviceAttr, error) {
	var attr DeviceAttr
	err := c.write(extended|abi.CmdQueryDevice, Bytes(&abi.ExQueryDevice{}), Bytes(&attr), p)
	if errors.Is(err, syscall.EOPNOTSUPP) || errors.Is(err, syscall.ENOSYS) {
		err = c.write(abi.CmdQueryDevice, Bytes(&abi.QueryDevice{}), Bytes(&attr.Base), Payload{})
	}
	attr.DeviceCapFlagsEx |= uint64(attr.Base.DeviceCapFlags)
	return attr, err
}

// A card waits 1.07 s for an acknowledgement and tries as often as it can, as under UCX.
const (
	cardAckTimeout = 18
	cardRetries    = 7
)

// Describe returns what the kernel's generic answers tell of a device. A provider
// drops the features that it lacks, adds those that nothing announces, and narrows
// the limits to what its rings hold.
func Describe(context ContextInfo, a *DeviceAttr) driver.Info {
	base, moderation := &a.Base, &a.CQModerationCaps
	return driver.Info{
		Features: reportedFeatures(a),
		Firmware: fmt.Sprintf("%d.%d.%d", uint16(base.FWVer>>32), uint16(base.FWVer>>16), uint16(base.FWVer)),
		VendorID: base.VendorID, PartID: base.VendorPartID, HardwareVersion: base.HWVer,
		SystemGUID: base.SysImageGUID.Get(),
		Ports:      int(base.PhysPortCnt), CompletionVectors: context.CompletionVectors,
		ClockHz: a.HCACoreClock * 1000,

		MaxPDs: limit(base.MaxPD), MaxMRs: limit(base.MaxMR), MaxMWs: limit(base.MaxMW),
		MaxCQs: limit(base.MaxCQ), MaxQPs: limit(base.MaxQP), MaxSRQs: limit(base.MaxSRQ),
		MaxAHs: limit(base.MaxAH), MaxMulticastGroups: limit(base.MaxMcastGrp),
		MaxMRSize: base.MaxMRSize, MaxDeviceMemory: int(a.MaxDMSize),
		MaxCQDepth: limit(base.MaxCQE), MaxQPDepth: limit(base.MaxQPWR), MaxSRQDepth: limit(base.MaxSRQWR),
		MaxSGE: limit(base.MaxSGE), MaxReadSGE: limit(base.MaxSGERd), MaxSRQSGE: limit(base.MaxSRQSGE),
		MaxReads:            int(min(base.MaxQPInitRdAtom, math.MaxUint8)),
		MaxInboundReads:     int(min(base.MaxQPRdAtom, math.MaxUint8)),
		MaxModerationCount:  int(moderation.MaxCQModerationCount),
		MaxModerationPeriod: time.Duration(moderation.MaxCQModerationPeriod) * time.Microsecond,

		AckTimeout: cardAckTimeout, Retries: cardRetries,

		LastReceiveEvent: true,
		PinnedRings:      true,
	}
}

// limit makes a count fit an int on every platform.
func limit(n uint32) int { return int(min(n, math.MaxInt32)) }

func reportedFeatures(a *DeviceAttr) driver.Features {
	has := func(flag uint64) bool { return a.DeviceCapFlagsEx&flag != 0 }
	var features driver.Features
	for feature, present := range map[driver.Features]bool{
		driver.FeatureXRC:          has(abi.DeviceXRC),
		driver.FeatureAtomics:      a.Base.AtomicCap != abi.AtomicNone,
		driver.FeatureAtomicWrite:  has(abi.DeviceAtomicWrite),
		driver.FeatureFlush:        has(abi.DeviceFlushGlobal),
		driver.FeatureSRQ:          a.Base.MaxSRQ > 0,
		driver.FeatureSRQResize:    has(abi.DeviceSRQResize),
		driver.FeatureCQModeration: a.CQModerationCaps.MaxCQModerationCount > 0,
		driver.FeatureTimestamps:   a.TimestampMask != 0 && a.HCACoreClock != 0,
		driver.FeatureWindows:      has(abi.DeviceMemWindow),
		driver.FeatureOnDemand:     a.ODPCaps.GeneralCaps&abi.ODPSupport != 0,
		driver.FeatureDeviceMemory: a.MaxDMSize > 0,
		driver.FeatureMulticast:    a.Base.MaxMcastGrp > 0,
		driver.FeatureChecksum:     has(abi.DeviceRawIPCsum),
		driver.FeatureFlowSteering: has(abi.DeviceManagedFlowSteering),
	} {
		if present {
			features |= feature
		}
	}
	return features
}
