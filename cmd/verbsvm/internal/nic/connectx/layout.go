package connectx

// The layouts of commands and contexts, as include/linux/mlx5/mlx5_ifc.h gives
// them. Offsets are in bits. Capabilities are in caps.go.

// What most commands share.
var (
	cmdOpcode   = field{0x00, 16}
	cmdModifier = field{0x30, 16}
	cmdStatus   = field{0x00, 8}
	cmdNumber   = field{0x48, 24} // of the object, in input and output alike
)

const (
	cmdContext     part = 0x80  // of an EQ, CQ, key, XRC SRQ or DC target; or a query's answer
	cmdWideContext part = 0x100 // of an RMP, SQ, RQ, TIR or TIS
	cmdQPContext   part = 0xc0
	cmdPages       part = 0x880

	contextSize     = 0x200 / 8
	wideContextSize = 0x780 / 8
	qpContextSize   = 0x740 / 8
)

// Start-up commands.
var (
	issiSupported = field{0x360, 32}
	pagesWanted   = field{0x60, 32}
	pagesOffered  = field{0x60, 32}
	pagesReturned = field{0x40, 32}
	adapterVendor = field{0xc8, 24}
)

const adapterPSID part = 0x780

// Port commands and registers.
var (
	registerID = field{0x50, 16}
	cmdPort    = field{0x4c, 4}
	tableIndex = field{0x70, 16} // of a GID or P_Key
	gidCount   = field{0x60, 16}
	pkeyValue  = field{0x10, 16}
	vportState = field{0x7c, 4}

	hcaPhysicalState = field{0x110, 4}
	hcaPortState     = field{0x118, 4}
	hcaVportState    = field{0x11c, 4}
	hcaCapabilities  = field{0x200, 32}
	hcaChangeable    = field{0x220, 32} // or, in a command, the capabilities to change
	hcaLID           = field{0x300, 16}
	hcaSMLID         = field{0x320, 16}

	vportModifyMTU  = field{0x79, 1} // in the command
	vportMTU        = field{0x130, 16}
	vportSystemGUID = field{0x140, 64}
	vportPortGUID   = field{0x180, 64}
	vportNodeGUID   = field{0x1c0, 64}
	vportMAC        = field{0x7b0, 48}

	pmtuMax, pmtuAdmin, pmtuOperating = field{0x20, 16}, field{0x40, 16}, field{0x60, 16}

	ptysEthernetSpeed = field{0x120, 32}
	ptysIBWidth       = field{0x140, 16}
	ptysIBSpeed       = field{0x150, 16}
	pvlcLanes         = field{0x3c, 4}

	roceIndex   = field{0x40, 16}
	roceMAC     = field{0x90, 48}
	roceVersion = field{0xd8, 8}

	counterWrites          = field{0x80, 32}
	counterReads           = field{0xc0, 32}
	counterAtomics         = field{0x100, 32}
	counterOutOfBuffer     = field{0x180, 32}
	counterReceivedPackets = field{0x180, 64}
	counterReceivedBytes   = field{0x1c0, 64}
	counterSentPackets     = field{0x200, 64}
	counterSentBytes       = field{0x240, 64}
)

const vportNewContext part = 0x800

// EQ and CQ contexts, which agree where they overlap.
var (
	queuePageOffset  = field{0x54, 6}
	queueLogSize     = field{0x63, 5}
	queueUAR         = field{0x68, 24}
	queueLogPageSize = field{0xc3, 5}

	eqVector = field{0xb4, 12}
	eqEvents = field{0x2c0, 64} // in the command

	cqEntrySize     = field{0x08, 3}
	cqIgnoreOverrun = field{0x0e, 1}
	cqPeriod        = field{0x84, 12}
	cqMaxCount      = field{0x90, 16}
	cqEQ            = field{0xa0, 32}
	cqRecord        = field{0x1c0, 64}
	cqModifyPeriod  = field{0x7f, 1} // in the command
	cqModifyCount   = field{0x7e, 1}
)

// The context of a memory key.
var (
	keyFree          = field{0x01, 1}
	keyModeHigh      = field{0x03, 3}
	keyRelaxedWrite  = field{0x0d, 1}
	keyUMR           = field{0x10, 1}
	keyAtomic        = field{0x11, 1}
	keyRemoteWrite   = field{0x12, 1}
	keyRemoteRead    = field{0x13, 1}
	keyLocalWrite    = field{0x14, 1}
	keyLocalRead     = field{0x15, 1}
	keyModeLow       = field{0x16, 2}
	keyQP            = field{0x20, 24}
	keyTag           = field{0x38, 8}
	keyWholeSpace    = field{0x60, 1}
	keyInvalidatable = field{0x67, 1}
	keyPD            = field{0x68, 24}
	keyStart         = field{0x80, 64}
	keyLength        = field{0xc0, 64}
	keyTableSize     = field{0x1a0, 32} // in units of 16 bytes
	keyLogPageSize   = field{0x1da, 6}
)

// Device memory commands.
var (
	memicAddress = field{0x80, 64}
	memicLength  = field{0xe0, 32}
	memicResult  = field{0x40, 64}
)

// The context of a QP.
var (
	qpOptional = field{0x80, 32} // in the command

	qpState        = field{0x00, 4}
	qpService      = field{0x08, 8}
	qpSignature    = field{0x20, 1}
	qpBlockOwnCast = field{0x21, 1}
	qpPD           = field{0x28, 24}
	qpMTU          = field{0x40, 3}
	qpLogMaxLength = field{0x43, 5}
	qpLogRQSize    = field{0x49, 4}
	qpLogRQStride  = field{0x4d, 3}
	qpNoSQ         = field{0x50, 1}
	qpLogSQSize    = field{0x51, 4}
	qpReservedKey  = field{0x5b, 1} // only the kernel's QPs may use the reserved key
	qpUAR          = field{0x68, 24}
	qpUserIndex    = field{0x88, 24}
	qpLogPageSize  = field{0xa3, 5}
	qpRemote       = field{0xa8, 24}
	qpLogReadsOut  = field{0x388, 3}
	qpRetries      = field{0x38d, 3}
	qpRNRRetries   = field{0x390, 3}
	qpSendPSN      = field{0x3c8, 24}
	qpSendCQ       = field{0x3e8, 24}
	qpLogReadsIn   = field{0x488, 3}
	qpAllowRead    = field{0x490, 1}
	qpAllowWrite   = field{0x491, 1}
	qpAllowAtomic  = field{0x492, 1}
	qpPageOffset   = field{0x494, 6}
	qpRNRTimer     = field{0x4a3, 5}
	qpReceivePSN   = field{0x4a8, 24}
	qpXRCD         = field{0x4c8, 24}
	qpReceiveCQ    = field{0x4e8, 24}
	qpRecord       = field{0x500, 64}
	qpQKey         = field{0x540, 32}
	qpRQType       = field{0x565, 3}
	qpSRQ          = field{0x568, 24}
	qpDCKey        = field{0x640, 64}

	qpScatterSends    = field{0x630, 8} // cs_req
	qpScatterReceives = field{0x638, 8} // cs_res

	pathPKeyIndex = field{0x10, 16}.within(qpPath)
	pathGlobal    = field{0x28, 1}.within(qpPath)
	pathLIDBits   = field{0x29, 7}.within(qpPath)
	pathLID       = field{0x30, 16}.within(qpPath)
	pathTimeout   = field{0x40, 5}.within(qpPath)
	pathGIDIndex  = field{0x48, 8}.within(qpPath)
	pathRate      = field{0x54, 4}.within(qpPath)
	pathHopLimit  = field{0x58, 8}.within(qpPath)
	pathClass     = field{0x64, 8}.within(qpPath)
	pathFlowLabel = field{0x6c, 20}.within(qpPath)
	pathGIDHigh   = field{0x80, 64}.within(qpPath)
	pathGIDLow    = field{0xc0, 64}.within(qpPath)
	pathUDPPort   = field{0x110, 16}.within(qpPath)
	pathPriority  = field{0x121, 3}.within(qpPath)
	pathLevel     = field{0x124, 4}.within(qpPath)
	pathPort      = field{0x128, 8}.within(qpPath)
	pathMAC       = field{0x130, 48}.within(qpPath)
)

const (
	qpPath  part = 0xc0
	pathGID part = qpPath + 0x80
)

// The context of a DC target.
var (
	dctUserIndex   = field{0x28, 24}
	dctCQ          = field{0x48, 24}
	dctAllowRead   = field{0x6c, 1}
	dctAllowWrite  = field{0x6d, 1}
	dctAllowAtomic = field{0x6e, 1}
	dctScatter     = field{0x88, 8}
	dctRNRTimer    = field{0x93, 5}
	dctSRQ         = field{0xa8, 24}
	dctPD          = field{0xc8, 24}
	dctPort        = field{0x148, 8}
	dctPKeyIndex   = field{0x150, 16}
	dctKey         = field{0x100, 64}
)

// The context of an XRC SRQ.
var (
	xrcLogSize     = field{0x04, 4}
	xrcLogStride   = field{0x25, 3}
	xrcDomain      = field{0x28, 24}
	xrcPageOffset  = field{0x40, 6}
	xrcCQ          = field{0x48, 24}
	xrcLogPageSize = field{0x82, 6}
	xrcUserIndex   = field{0x88, 24}
	xrcPD          = field{0xc8, 24}
	xrcLimit       = field{0xe0, 16}
	xrcRecord      = field{0x140, 64}
	xrcArmLimit    = field{0x70, 16} // in the command
)

// The contexts of an RMP, an SQ and an RQ, each of which ends in a work queue.
var (
	rawKeepVLAN  = field{0x03, 1}
	rawState     = field{0x08, 4}
	rawUserIndex = field{0x28, 24}
	rawCQ        = field{0x48, 24}
	rawTIS       = field{0x168, 24}

	wqPageOffset  = field{0x2b, 5}.within(wqContext)
	wqLimit       = field{0x30, 16}.within(wqContext)
	wqPD          = field{0x48, 24}.within(wqContext)
	wqUAR         = field{0x68, 24}.within(wqContext)
	wqRecord      = field{0x80, 64}.within(wqContext)
	wqLogStride   = field{0x10c, 4}.within(wqContext)
	wqLogPageSize = field{0x113, 5}.within(wqContext)
	wqLogSize     = field{0x11b, 5}.within(wqContext)
)

const wqContext part = 0x180

// The contexts of a TIR and a TIS.
var (
	tirIndirect     = field{0x20, 4}
	tirRQ           = field{0xe8, 24}
	transportDomain = field{0x128, 24}
)

// Flow steering commands.
var (
	flowTableType    = field{0x80, 8}
	flowTableID      = field{0xa8, 24}
	flowMissAction   = field{0xc4, 4}
	flowMissTable    = field{0xe8, 24}
	flowGroupID      = field{0xc0, 32}
	flowIndex        = field{0x100, 32}
	flowEntryGroup   = field{0x220, 32}
	flowTag          = field{0x248, 24}
	flowForward      = field{0x27d, 1}
	flowDestinations = field{0x288, 24}

	destinationType = field{0x00, 8}
	destinationID   = field{0x08, 24}

	matchSourceMAC = field{0x00, 48}
	matchEtherType = field{0x30, 16}
	matchDestMAC   = field{0x40, 48}
	matchVLAN      = field{0x70, 16}
	matchProtocol  = field{0x80, 8}
	matchClass     = field{0x88, 8}
	matchHasVLAN   = field{0x90, 1}
	matchFragment  = field{0x92, 1}
	matchIPVersion = field{0x93, 4}
	matchTCPFlags  = field{0x97, 9}
	matchTCPPorts  = field{0xa0, 32}
	matchHopLimit  = field{0xd8, 8}
	matchUDPPorts  = field{0xe0, 32}
)

const (
	flowGroupMask       part = 0x200
	flowEntryValue      part = 0x400
	flowDestinationList part = 0x1a00
	matchSourceIP       part = 0x100
	matchDestIP         part = 0x180

	matchSize       = 0x1000 / 8
	destinationSize = 8
)
