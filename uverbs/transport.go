package uverbs

import (
	"github.com/goverbs/goverbs/internal/driver"
)

// A QPType is a transport.
type QPType uint8

// The transports. The numbers are part of an [Endpoint]'s binary form.
const (
	RC          = QPType(driver.RC)          // reliable, to one peer
	UC          = QPType(driver.UC)          // unreliable, to one peer; no reads or atomics
	UD          = QPType(driver.UD)          // unreliable datagrams of one MTU, to any peer
	SRD         = QPType(driver.SRD)         // EFA: reliable but unordered, to any peer
	XRCSend     = QPType(driver.XRCSend)     // reliable, to any SRQ behind one XRCRecv
	XRCRecv     = QPType(driver.XRCRecv)     // see XRCDomain.CreateQP
	DCInitiator = QPType(driver.DCInitiator) // mlx5: reliable, to any DCTarget
	DCTarget    = QPType(driver.DCTarget)    // mlx5: serves any DCInitiator that has its key
	RawPacket   = QPType(driver.RawPacket)   // Ethernet frames; needs CAP_NET_RAW
)

// An opSet has a bit for each operation.
type opSet uint32

const (
	opsSend     opSet = 1<<OpSend | 1<<OpSendImm
	opsWrite    opSet = 1<<OpWrite | 1<<OpWriteImm
	opsAtomic   opSet = 1<<OpFetchAdd | 1<<OpCompareSwap
	opsWindow   opSet = 1<<OpBind | 1<<OpInvalidate
	opsAnswered opSet = 1<<OpRead | opsAtomic | 1<<OpFlush // the peer keeps state for these
	opsReliable opSet = opsSend | opsWrite | opsAnswered | opsWindow | 1<<OpSendInvalidate | 1<<OpAtomicWrite
)

func (s opSet) has(op driver.Op) bool { return s>>(op&31)&1 != 0 }

// opFeatures says which feature each operation needs.
var opFeatures = map[Op]Features{
	OpSendImm: FeatureImmediate, OpWrite: FeatureWrite, OpWriteImm: FeatureWrite | FeatureImmediate, OpRead: FeatureRead,
	OpFetchAdd: FeatureAtomics, OpCompareSwap: FeatureAtomics, OpAtomicWrite: FeatureAtomicWrite, OpFlush: FeatureFlush,
	OpBind: FeatureWindows, OpInvalidate: FeatureWindows, OpSendInvalidate: FeatureWindows, OpSendTSO: FeatureTSO,
}

// A transport holds what differs between the types of QP.
type transport struct {
	name      string
	feature   Features
	ops       opSet // empty if there is no send queue
	receives  bool  // it has a receive CQ
	addressed bool  // each request names its destination
	peer      Optional[QPType]
	steps     *steps
}

var transports = [...]transport{
	RC:          {"RC", FeatureRC, opsReliable, true, false, Set(RC), &rcSteps},
	UC:          {"UC", FeatureUC, opsSend | opsWrite | opsWindow, true, false, Set(UC), &ucSteps},
	UD:          {"UD", FeatureUD, opsSend, true, true, noPeer, &udSteps},
	SRD:         {"SRD", FeatureSRD, opsSend | opsWrite | 1<<OpRead, true, true, noPeer, &srdSteps},
	XRCSend:     {"XRCSend", FeatureXRC, opsReliable, false, true, Set(XRCRecv), &xrcSendSteps},
	XRCRecv:     {"XRCRecv", FeatureXRC, 0, false, false, Set(XRCSend), &xrcRecvSteps},
	DCInitiator: {"DCInitiator", FeatureDC, opsSend | opsWrite | opsAnswered, false, true, noPeer, &dcInitiatorSteps},
	DCTarget:    {"DCTarget", FeatureDC, 0, true, false, noPeer, &dcTargetSteps},
	RawPacket:   {"RawPacket", FeatureRawPacket, 1<<OpSend | 1<<OpSendTSO, true, false, noPeer, &rawSteps},
}

var noPeer Optional[QPType]

func (t QPType) known() bool { return int(t) < len(transports) }

// String returns the name of the type's constant.
func (t QPType) String() string {
	if t.known() {
		return transports[t].name
	}
	return nameIn(nil, t, "QP type")
}
