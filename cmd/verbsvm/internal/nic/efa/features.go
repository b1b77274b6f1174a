package efa

type feature uint8

const (
	featureDevice feature = iota + 1
	featureAsyncEvents
	featureNetwork
	featureQueues
	featureHints
	featureHostInfo
	featureEventQueues
)

const (
	capRead     = 1 << 0
	capRNRRetry = 1 << 1
	capWrite    = 1 << 3

	asyncEventGroups = 0x1e // fatal error, warning, notification and keep-alive; none is ever sent
	pageSizes        = 1<<12 | 1<<16 | 1<<21
)

type featureArguments struct {
	_       [13]byte
	Feature feature
}

type deviceAttributes struct {
	Features, PageSizes                     uint64
	Firmware, AdminVersion, DeviceVersion   uint32
	DoorbellBAR                             uint16
	PhysicalAddressBits, VirtualAddressBits uint8
	Caps, MaxRDMASize                       uint32
	GUID                                    [8]byte
}

type queueAttributes struct {
	QPs, SendDepth, Inline, RecvDepth, CQs, CQDepth uint32
	SubCQs, MinSendDepth, SendSGEs, RecvSGEs        uint16
	MRs, MRPages, PDs, AHs, SendRing                uint32
	RDMASGEs, Batch                                 uint16
}

func (d *Device) getFeature(c command) answer {
	switch arguments[featureArguments](c).Feature {
	case featureDevice:
		return succeed(d.deviceAttributes())
	case featureAsyncEvents:
		return succeed(uint32(asyncEventGroups))
	case featureNetwork:
		return succeed(struct {
			Address address
			MTU     uint32
		}{ownAddress, mtu})
	case featureQueues:
		return succeed(queueAttributes{
			QPs: maxQPs, SendDepth: maxSendDepth, Inline: maxInline, RecvDepth: maxRecvDepth,
			CQs: maxCQs, CQDepth: maxCQDepth, SubCQs: uint16(d.config.SubCQs), MinSendDepth: minSendDepth,
			SendSGEs: maxSendSGEs, RecvSGEs: maxRecvSGEs, MRs: maxMRs, MRPages: maxMRPages, PDs: maxPDs,
			AHs: maxAHs, SendRing: maxSendRing, RDMASGEs: maxRDMASGEs, Batch: uint16(d.config.MaxBatch),
		})
	case featureHints:
		return answer{} // Zeros leave the driver's own timeouts in force.
	case featureEventQueues:
		return succeed(struct{ EQs, Depth, Events uint32 }{maxEQs, eqDepth, 1})
	default:
		return answer{status: adminUnsupported}
	}
}

func (d *Device) deviceAttributes() deviceAttributes {
	a := deviceAttributes{
		Features:  1<<featureDevice | 1<<featureAsyncEvents | 1<<featureNetwork | 1<<featureQueues | 1<<featureHints,
		PageSizes: pageSizes, AdminVersion: 1, DoorbellBAR: registerBAR,
		PhysicalAddressBits: addressBits, VirtualAddressBits: addressBits, GUID: [8]byte(ownAddress[8:]),
	}
	if d.config.Events {
		a.Features |= 1 << featureEventQueues
	}
	if d.config.Read {
		a.Caps |= capRead | capRNRRetry
		a.MaxRDMASize = maxRDMASize
	}
	if d.config.Write {
		a.Caps |= capWrite
		a.MaxRDMASize = maxRDMASize
	}
	return a
}

func (d *Device) setFeature(c command) answer {
	if arguments[featureArguments](c).Feature != featureAsyncEvents {
		return answer{status: adminUnsupported}
	}
	return answer{}
}

// counters are the port's hw_counters in sysfs, in the groups in which the driver asks for them.
type counters struct {
	packets  struct{ TxBytes, Tx, RxBytes, Rx, RxDrops uint64 }
	messages struct{ SendBytes, Sends, RecvBytes, Recvs uint64 }
	reads    rdmaCounters
	writes   rdmaCounters
}

type rdmaCounters struct{ Requests, Bytes, Errors, ServedBytes uint64 }

func (d *Device) getStats(c command) answer {
	const (
		packets = iota
		messages
		reads
		writes
	)
	switch arguments[struct {
		_     [12]byte
		Group uint8
	}](c).Group {
	case packets:
		return succeed(d.counters.packets)
	case messages:
		return succeed(d.counters.messages)
	case reads:
		return succeed(d.counters.reads)
	case writes:
		return succeed(d.counters.writes)
	default:
		return answer{status: adminUnsupported}
	}
}
