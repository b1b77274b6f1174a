package kernel

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

func assertNumbers[Ours, Theirs ~uint8 | ~uint32](t *testing.T, kernelOf map[Ours]Theirs) {
	t.Helper()
	for ours, theirs := range kernelOf {
		assert.Equal(t, uint32(theirs), uint32(ours), "%T", ours)
	}
}

// The contract cannot import the generated constants, and this package passes its numbers on unchanged.
func TestContractIsNumberedAsTheKernel(t *testing.T) {
	assertNumbers(t, map[driver.Access]uint32{
		driver.AccessLocalWrite: abi.AccessLocalWrite, driver.AccessRemoteWrite: abi.AccessRemoteWrite,
		driver.AccessRemoteRead: abi.AccessRemoteRead, driver.AccessRemoteAtomic: abi.AccessRemoteAtomic,
		driver.AccessBind: abi.AccessMWBind, driver.AccessZeroBased: abi.AccessZeroBased,
		driver.AccessOnDemand: abi.AccessOnDemand, driver.AccessRelaxedOrdering: abi.AccessRelaxedOrdering,
		driver.AccessFlushVisible: abi.AccessFlushGlobal, driver.AccessFlushPersistent: abi.AccessFlushPersistent,
	})
	assertNumbers(t, map[driver.EventType]abi.EventType{
		driver.EventCQOverrun: abi.EventCQErr, driver.EventQPFatal: abi.EventQPFatal,
		driver.EventQPInvalidRequest: abi.EventQPReqErr, driver.EventQPAccessError: abi.EventQPAccessErr,
		driver.EventQPEstablished: abi.EventCommEst, driver.EventQPSendDrained: abi.EventSQDrained,
		driver.EventDeviceLost: abi.EventDeviceFatal, driver.EventPortActive: abi.EventPortActive,
		driver.EventPortDown: abi.EventPortErr, driver.EventLIDChange: abi.EventLIDChange,
		driver.EventPKeyChange: abi.EventPKeyChange, driver.EventManagerChange: abi.EventSMChange,
		driver.EventSRQFatal: abi.EventSRQErr, driver.EventSRQLimit: abi.EventSRQLimitReached,
		driver.EventQPLastReceive: abi.EventQPLastWQEReached, driver.EventGIDChange: abi.EventGIDChange,
		driver.EventClientReregister: abi.EventClientReregister,
	})
	assertNumbers(t, map[driver.PortState]uint32{
		driver.PortDown: abi.PortDown, driver.PortInit: abi.PortInit,
		driver.PortArmed: abi.PortArmed, driver.PortActive: abi.PortActive,
	})
	assertNumbers(t, map[driver.GIDType]uint32{
		driver.GIDInfiniBand: abi.GIDTypeIB, driver.GIDRoCEv1: abi.GIDTypeRoCEV1, driver.GIDRoCEv2: abi.GIDTypeRoCEV2,
	})
	assertNumbers(t, map[driver.QPState]uint32{
		driver.StateReset: abi.QPStateReset, driver.StateInit: abi.QPStateInit,
		driver.StateRTR: abi.QPStateRTR, driver.StateRTS: abi.QPStateRTS,
		driver.StateSQD: abi.QPStateSQD, driver.StateSQE: abi.QPStateSQE,
		driver.StateError: abi.QPStateErr,
	})
	assertNumbers(t, map[driver.QPMask]uint32{
		driver.MaskState: abi.QPAttrState, driver.MaskNotifyDrained: abi.QPAttrEnSQDAsyncNotify,
		driver.MaskAccess: abi.QPAttrAccessFlags, driver.MaskPKeyIndex: abi.QPAttrPKeyIndex,
		driver.MaskPort: abi.QPAttrPort, driver.MaskQKey: abi.QPAttrQKey,
		driver.MaskPath: abi.QPAttrAV, driver.MaskMTU: abi.QPAttrPathMTU,
		driver.MaskTimeout: abi.QPAttrTimeout, driver.MaskRetries: abi.QPAttrRetryCnt,
		driver.MaskRNRRetries: abi.QPAttrRNRRetry, driver.MaskRecvPSN: abi.QPAttrRQPSN,
		driver.MaskMaxReads: abi.QPAttrMaxQPRdAtomic, driver.MaskRNRDelay: abi.QPAttrMinRNRTimer,
		driver.MaskSendPSN: abi.QPAttrSQPSN, driver.MaskMaxInboundReads: abi.QPAttrMaxDestRdAtomic,
		driver.MaskDestQP: abi.QPAttrDestQPN,
	})
	assertNumbers(t, map[driver.LinkLayer]uint32{
		driver.LinkUnspecified: abi.LinkLayerUnspecified, driver.LinkInfiniBand: abi.LinkLayerInfiniband,
		driver.LinkEthernet: abi.LinkLayerEthernet,
	})
	assertNumbers(t, map[driver.MRChanges]uint32{
		driver.ChangeMemory: abi.MRReregTrans, driver.ChangePD: abi.MRReregPD,
		driver.ChangeAccess: abi.MRReregAccess,
	})
	assertNumbers(t, map[driver.MWType]uint32{
		driver.MWType1: abi.MWType1, driver.MWType2: abi.MWType2,
	})
}
