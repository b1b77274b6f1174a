package uverbs

import (
	"fmt"
	"math"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
)

// Attributes are a device's identity and limits. A limit is zero where the
// device lacks the feature.
type Attributes struct {
	Firmware        string
	VendorID        uint32
	PartID          uint32
	HardwareVersion uint32
	SystemGUID      GUID // the same for the devices of one card or chassis

	Ports             int
	CompletionVectors int // interrupts that CQs can be spread over

	// How many objects of each kind there can be.
	MaxPDs, MaxMRs, MaxMWs, MaxCQs, MaxQPs, MaxSRQs, MaxAHs, MaxMulticastGroups int

	MaxMRSize       uint64
	MaxDeviceMemory int

	MaxCQDepth, MaxQPDepth, MaxSRQDepth int

	// How many buffers one request can have.
	MaxSGE, MaxReadSGE, MaxSRQSGE int

	MaxInline int // bytes of one inline request
	MaxTSO    int // bytes of payload in one Batch.SendTSO

	// How many reads and atomics one QP can have in flight, as their
	// initiator and as their target.
	MaxReads, MaxInboundReads int

	MaxModerationCount  int
	MaxModerationPeriod time.Duration

	ClockHz uint64 // of the clock behind timestamps
}

// Attributes returns the device's identity and limits.
func (d *Device) Attributes() Attributes { return d.attr }

func attributesOf(info *driver.Info) Attributes {
	ext, base := &info.Attr, &info.Attr.Base
	limit := func(n uint32) int { return int(min(n, math.MaxInt32)) }
	return Attributes{
		Firmware: fmt.Sprintf("%d.%d.%d", uint16(base.FWVer>>32), uint16(base.FWVer>>16), uint16(base.FWVer)),
		VendorID: base.VendorID, PartID: base.VendorPartID, HardwareVersion: base.HWVer,
		SystemGUID: GUID(base.SysImageGUID.Get()),
		Ports:      int(base.PhysPortCnt), CompletionVectors: info.Context.CompletionVectors,
		MaxPDs: limit(base.MaxPD), MaxMRs: limit(base.MaxMR), MaxMWs: limit(base.MaxMW), MaxCQs: limit(base.MaxCQ),
		MaxQPs: limit(base.MaxQP), MaxSRQs: limit(base.MaxSRQ), MaxAHs: limit(base.MaxAH),
		MaxMulticastGroups: limit(base.MaxMcastGrp),
		MaxMRSize:          base.MaxMRSize, MaxDeviceMemory: int(ext.MaxDMSize),
		MaxCQDepth: limit(base.MaxCQE), MaxQPDepth: limit(base.MaxQPWR), MaxSRQDepth: limit(base.MaxSRQWR),
		MaxSGE: limit(base.MaxSGE), MaxReadSGE: limit(base.MaxSGERd), MaxSRQSGE: limit(base.MaxSRQSGE),
		MaxInline: info.MaxInline, MaxTSO: info.MaxTSO,
		MaxReads:            int(min(base.MaxQPInitRdAtom, math.MaxUint8)),
		MaxInboundReads:     int(min(base.MaxQPRdAtom, math.MaxUint8)),
		MaxModerationCount:  int(ext.CQModerationCaps.MaxCQModerationCount),
		MaxModerationPeriod: time.Duration(ext.CQModerationCaps.MaxCQModerationPeriod) * time.Microsecond,
		ClockHz:             ext.HCACoreClock * 1000,
	}
}
