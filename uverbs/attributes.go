package uverbs

import (
	"cmp"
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

	// IWARP says that the device speaks iWARP, over TCP. Package rdmacm alone connects its QPs, which cannot be reset.
	// A send or a write completes once TCP has its data, and one that the peer cannot take ends the connection. The
	// buffer of a read needs [AccessRemoteWrite].
	IWARP bool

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

	MaxRecvDepth int // of a QP's receive queue; only on EFA is it more than MaxQPDepth
	MaxWriteSGE  int // buffers of one RDMA write

	// How many bytes one send, and one RDMA read or write, can carry. Zero means
	// that the limit is the port's, [Port.MaxMessageSize], as on all but EFA.
	MaxSendSize, MaxRDMASize int

	// What a connection gets unless its options say otherwise. A card waits 1.07 s and tries 7 times more, to outlast
	// a switch that pauses or reroutes. rxe has 268 ms and 6, since it takes 7 as for ever.
	DefaultAckTimeout time.Duration
	DefaultRetries    int
}

// Attributes returns the device's identity and limits. It replaces ibv_query_device.
func (d *Device) Attributes() Attributes { return d.attr }

func attributesOf(i *driver.Info) Attributes {
	return Attributes{
		Firmware: i.Firmware, VendorID: i.VendorID, PartID: i.PartID, HardwareVersion: i.HardwareVersion,
		SystemGUID: GUID(i.SystemGUID), IWARP: i.IWARP, Ports: i.Ports, CompletionVectors: i.CompletionVectors,
		MaxPDs: i.MaxPDs, MaxMRs: i.MaxMRs, MaxMWs: i.MaxMWs, MaxCQs: i.MaxCQs,
		MaxQPs: i.MaxQPs, MaxSRQs: i.MaxSRQs, MaxAHs: i.MaxAHs, MaxMulticastGroups: i.MaxMulticastGroups,
		MaxMRSize: i.MaxMRSize, MaxDeviceMemory: i.MaxDeviceMemory,
		MaxCQDepth: i.MaxCQDepth, MaxQPDepth: i.MaxQPDepth, MaxSRQDepth: i.MaxSRQDepth,
		MaxSGE: i.MaxSGE, MaxReadSGE: i.MaxReadSGE, MaxSRQSGE: i.MaxSRQSGE,
		MaxInline: i.MaxInline, MaxTSO: i.MaxTSO, MaxReads: i.MaxReads, MaxInboundReads: i.MaxInboundReads,
		MaxModerationCount: i.MaxModerationCount, MaxModerationPeriod: i.MaxModerationPeriod, ClockHz: i.ClockHz,
		MaxWriteSGE: cmp.Or(i.MaxWriteSGE, i.MaxSGE), MaxSendSize: i.MaxSendSize, MaxRDMASize: i.MaxRDMASize,
		MaxRecvDepth:      cmp.Or(i.MaxRecvDepth, i.MaxQPDepth),
		DefaultAckTimeout: i.AckTimeout.Duration(), DefaultRetries: int(i.Retries),
	}
}
