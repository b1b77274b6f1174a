// Package connectx is a software ConnectX-5 that the unmodified mlx5_core and
// mlx5_ib drivers boot on. It has an Ethernet port, or one or two InfiniBand
// ports, and all traffic comes back to the card.
//
// The model is a judge. What hardware answers with an error completion or an
// event, it answers likewise. What only a broken driver or provider does, it
// records as a violation, which fails the run. It shares no layouts or encoding
// code with the provider that it judges.
package connectx

import (
	"math/bits"
	"net/netip"
	"time"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/pci"
	"github.com/goverbs/goverbs/internal/modelstats"
)

// The PCI function and the map of its one BAR.
const (
	vendorMellanox  = 0x15b3
	deviceConnectX5 = 0x1017
	deviceVF        = 0x1018
	classInfiniBand = 0x020700
	classEthernet   = 0x020000
	vectors         = 16

	pageShift   = 12
	pageSize    = 1 << pageShift
	barSize     = 16 << 20
	msixTable   = 0x2000
	msixPending = 0x3000
	firstUAR    = 16       // in pages
	memicStart  = 15 << 20 // device memory lies above the last UAR
	memicSize   = 128 << 10
)

// Registers of the initialization segment, which are big-endian.
const (
	regFirmware         = 0x00
	regInterface        = 0x04
	regCommandQueueHigh = 0x10
	regCommandQueueLow  = 0x14
	regCommandDoorbell  = 0x18
	regClockHigh        = 0x1000
	regClockLow         = 0x1004
	regHealth           = 0x1010

	firmwareMajor, firmwareMinor, firmwarePatch = 16, 35, 1000

	commandInterface = 5
	clockKHz         = 156250
)

// A Device is one software ConnectX. It is a [pci.Model].
type Device struct {
	options Options
	bus     *pci.Bus
	stats   modelstats.ConnectX
	engine  engine.Engine
	health  uint32

	commands     map[opcode]command
	commandQueue uint64
	pages        []uint64 // lent by the driver, and never touched

	uars, pds, xrcds, counterSets, domains, rqts table[struct{}]

	eqs    table[*eq]
	cqs    table[*cq]
	qps    table[*qp] // and SQs, RQs and DC targets
	srqs   table[*srq]
	mkeys  table[*mkey]
	tises  table[uint32] // the transport domain of each
	tirs   table[tir]
	flows  table[*flowTable]
	groups table[record] // the mask of each flow group

	registers map[uint64]*register // BlueFlame registers, by offset in the BAR
	memory    deviceMemory

	gsi              map[port]*qp // QP 1 on the wire
	gids             map[uint32]gid
	multicast        map[netip.Addr][]*qp
	portCapabilities uint32
	portMTU          uint32
	rootTable        uint32
	netdevDomain     uint32 // the transport domain of the kernel's netdev
}

// New returns a device that no driver has touched.
func New(o Options) *Device {
	return &Device{
		options:     o,
		uars:        newTable[struct{}](firstUAR, memicStart/pageSize-firstUAR),
		pds:         newTable[struct{}](1, 1<<logMaxPD),
		xrcds:       newTable[struct{}](1, 1<<logMaxPD),
		counterSets: newTable[struct{}](1, 0xff),
		domains:     newTable[struct{}](1, 1<<logMaxPD),
		rqts:        newTable[struct{}](1, 1<<logMaxQP),
		groups:      newTable[record](1, 1<<logMaxQP),
		eqs:         newTable[*eq](1, 0xff),
		cqs:         newTable[*cq](firstWideNumber, 1<<logMaxCQ),
		qps:         newTable[*qp](firstWideNumber, 1<<logMaxQP),
		srqs:        newTable[*srq](firstWideNumber, 1<<logMaxQP),
		mkeys:       newTable[*mkey](firstKeyIndex, 1<<logMaxKey),
		tises:       newTable[uint32](1, 1<<logMaxQP),
		tirs:        newTable[tir](1, 1<<logMaxQP),
		flows:       newTable[*flowTable](1, 1<<logMaxQP),
		registers:   map[uint64]*register{},
		memory:      deviceMemory{allocated: map[uint64]uint64{}},
		gsi:         map[port]*qp{},
		gids:        map[uint32]gid{},
		multicast:   map[netip.Addr][]*qp{},
		portMTU:     defaultFrameSize,
	}
}

// firstWideNumber starts the numbers of queues above 16 bits, which exposes a
// provider that truncates them.
const firstWideNumber = 0x010040

// Describe implements [pci.Model].
func (d *Device) Describe() pci.Description {
	f := pci.Description{
		Name: "ConnectX", Vendor: vendorMellanox, Device: deviceConnectX5, Class: classInfiniBand,
		BARs: [6]pci.BAR{{Size: barSize}},
		MSIX: pci.MSIX{Vectors: vectors, Table: msixTable, Pending: msixPending},
	}
	if d.options.Ethernet {
		f.Class = classEthernet
	}
	if d.options.VirtualFunction {
		f.Device = deviceVF
	}
	return f
}

// Plug implements [pci.Model].
func (d *Device) Plug(bus *pci.Bus) { d.bus, d.engine.Bus = bus, bus }

// ticks returns what the free-running counter, which stamps completions, shows at some time.
func ticks(t time.Duration) uint64 {
	const nanosecondsPer10Ticks = 10 * 1_000_000 / clockKHz
	return uint64(t) * 10 / nanosecondsPer10Ticks
}

// ReadBAR implements [pci.Model].
func (d *Device) ReadBAR(_ int, offset uint64, size int) uint64 {
	if offset >= memicStart {
		var value [8]byte
		copy(value[:], d.deviceMemoryAt(offset, size))
		return le.Uint64(value[:])
	}
	if offset >= firstUAR*pageSize {
		d.bus.Violation("load at %#x of UAR %d, which is write-only", offset%pageSize, offset/pageSize)
	}
	return uint64(bits.ReverseBytes32(d.readRegister(offset)))
}

func (d *Device) readRegister(offset uint64) uint32 {
	switch offset {
	case regFirmware:
		return firmwareMinor<<16 | firmwareMajor
	case regInterface:
		return commandInterface<<16 | firmwarePatch
	case regCommandQueueLow:
		return uint32(d.commandQueue) | logCommandSlots<<4 | logCommandSlotSize
	case regClockHigh:
		return uint32(ticks(d.bus.Now()) >> 32)
	case regClockLow:
		return uint32(ticks(d.bus.Now()))
	case regHealth: // the driver declares a device dead if this stands still
		d.health++
		return d.health & mask24
	}
	return 0
}

// WriteBAR implements [pci.Model].
func (d *Device) WriteBAR(_ int, offset uint64, size int, value uint64) {
	word := uint64(bits.ReverseBytes32(uint32(value)))
	switch {
	case offset >= memicStart:
		copy(d.deviceMemoryAt(offset, size), le.AppendUint64(nil, value))
	case offset >= firstUAR*pageSize:
		d.writeUAR(offset, size, bits.ReverseBytes64(value))
	case offset == regCommandQueueHigh:
		d.commandQueue = word << 32
	case offset == regCommandQueueLow:
		d.commandQueue = d.commandQueue>>32<<32 | word&^(pageSize-1)
	case offset == regCommandDoorbell:
		d.runCommands(uint32(word))
	}
}
