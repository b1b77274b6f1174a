// Package efa is a software Elastic Fabric Adapter that Linux's efa driver boots on.
//
// It is a judge of user-space providers, so it shares no layout or encoding with
// providers/efa. Whatever a provider must never do (a reserved bit, a wrong phase, a doorbell
// ahead of its descriptors, an overlong batch, a request id used twice) is a violation, which
// fails the run. Whatever an application may do wrong (a bad key, a missing receive) ends in an
// error completion. SRD requests are carried out late and out of order, on purpose.
//
// The adapter reaches only itself. It was written from the driver's source and Amazon's
// description of SRD, and has never been compared with hardware.
package efa

import (
	"encoding/binary"
	"math/rand/v2"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/pci"
)

// Limits that the adapter reports and enforces.
const (
	maxQPs       = 256
	maxCQs       = 512
	maxPDs       = 128
	maxUARs      = 64
	maxAHs       = 1024
	maxMRs       = 1 << 16
	maxMRPages   = 1 << 24
	maxEQs       = 2
	eqDepth      = 2 * maxCQs
	minSendDepth = 32
	maxSendDepth = 4096
	maxSendRing  = 64 << 10 // bytes; a tighter bound than maxSendDepth, so that providers must heed both
	maxRecvDepth = 32768
	maxCQDepth   = 32768
	maxSendSGEs  = 2
	maxRecvSGEs  = 3
	maxRDMASGEs  = 1
	maxInline    = 32
	mtu          = 8928
	maxRDMASize  = 16 << 20
)

// The address space. BAR 0 holds the registers, the MSI-X structures and a page of doorbells
// for each UAR. BAR 2 holds the send rings.
const (
	pageSize = 4096

	registerBAR  = 0
	msixTable    = 0x2000
	msixPending  = 0x3000
	doorbellBase = 0x10000
	registerSize = 1 << 20

	ringBAR    = 2
	ringStride = 2 * maxSendRing
	ringSkew   = 0x80 // rings do not start on a page boundary

	queueDoorbellStride = 8 // a QP's send doorbell, then its receive doorbell
	recvDoorbell        = 4
	cqDoorbellBase      = maxQPs * queueDoorbellStride
	cqDoorbellStride    = 4
)

var le = binary.LittleEndian

// address is an adapter's place on the network, which verbs calls its GID.
type address [16]byte

// ownAddress is link-local, as on the real adapter.
var ownAddress = address{0xfe, 0x80, 8: 0x02, 0xef, 0xa0, 0xff, 0xfe, 0, 0, 1}

// Device is one adapter. It implements [pci.Model].
type Device struct {
	config Config
	bus    *pci.Bus
	random *rand.Rand

	registers kit.Registers
	resources
}

// resources is everything that a device reset forgets.
type resources struct {
	pds  *kit.Table[*protectionDomain]
	uars *kit.Table[struct{}]
	ahs  *kit.Table[*addressHandle]
	mrs  *kit.Table[*kit.Region]
	eqs  *kit.Table[*eventQueue]
	cqs  *kit.Table[*completionQueue]
	qps  *kit.Table[*queuePair]

	commands      int // the position in the admin queues
	keyGeneration uint8
	created       int // QPs so far, which spreads them over the sub-CQs
	wire          []*request
	wireScheduled bool
	counters      counters
}

func newResources() resources {
	return resources{
		pds:  kit.NewTable[*protectionDomain](0, maxPDs, kit.ReuseLowest),
		uars: kit.NewTable[struct{}](0, maxUARs, kit.ReuseLowest),
		ahs:  kit.NewTable[*addressHandle](0, maxAHs, kit.ReuseLowest),
		mrs:  kit.NewTable[*kit.Region](0, maxMRs, kit.ReuseLowest),
		eqs:  kit.NewTable[*eventQueue](0, maxEQs, kit.ReuseLowest),
		cqs:  kit.NewTable[*completionQueue](0, maxCQs, kit.ReuseLowest),
		qps:  kit.NewTable[*queuePair](0, maxQPs, kit.ReuseLowest),
	}
}

// New returns an adapter with the given features.
func New(config Config) *Device {
	//nolint:gosec // The order of completions must be repeatable, not secret.
	random := rand.New(rand.NewPCG(config.Seed, 0))
	return &Device{config: config, random: random, registers: kit.Registers{}, resources: newResources()}
}

// Describe implements [pci.Model].
func (d *Device) Describe() pci.Description {
	description := pci.Description{
		Name: "efa", Vendor: 0x1d0f, Device: 0xefa1, Class: 0x020000,
		MSIX: pci.MSIX{Vectors: 1 + maxEQs, BAR: registerBAR, Table: msixTable, Pending: msixPending},
	}
	description.BARs[registerBAR].Size = registerSize
	description.BARs[ringBAR] = pci.BAR{Size: maxQPs * ringStride, Prefetchable: true}
	return description
}

// Plug implements [pci.Model].
func (d *Device) Plug(bus *pci.Bus) { d.bus = bus }

// ReadBAR implements [pci.Model]. Nothing on an EFA is read directly: even registers answer by DMA.
func (d *Device) ReadBAR(bar int, offset uint64, _ int) uint64 {
	d.bus.Violation("read of write-only BAR %d at %#x", bar, offset)
	return 0
}

// WriteBAR implements [pci.Model].
func (d *Device) WriteBAR(bar int, offset uint64, size int, value uint64) {
	switch {
	case bar == ringBAR:
		d.writeRing(offset, size, value)
	case size != 4 || offset%4 != 0:
		d.bus.Violation("store of %d bytes at %#x, where registers and doorbells take 4", size, offset)
	case offset < doorbellBase:
		d.writeRegister(offset, uint32(value))
	default:
		offset -= doorbellBase
		d.ringDoorbell(uint32(offset/pageSize), uint32(offset%pageSize), uint32(value))
	}
}

func (d *Device) ringDoorbell(uar, offset, value uint32) {
	if offset >= cqDoorbellBase {
		cq := d.cqs.Get((offset - cqDoorbellBase) / cqDoorbellStride)
		if cq != nil && cq.uar == uar && cq.eq != nil {
			d.cqDoorbell(cq, value)
			return
		}
	} else if qp := d.qps.Get(offset / queueDoorbellStride); qp != nil && qp.uar == uar {
		switch {
		case value > 0xffff:
			d.bus.Violation("QP %d: doorbell %#x is wider than the 16-bit producer counter", qp.number, value)
		case offset%queueDoorbellStride == recvDoorbell:
			d.recvDoorbell(qp, uint16(value))
		default:
			d.sendDoorbell(qp, uint16(value))
		}
		return
	}
	d.bus.Violation("UAR %d has no doorbell at %#x", uar, offset)
}

// publish copies an entry into a ring. The first word holds the phase bit
// that hands the slot to a polling guest, so it goes last and in one piece.
func (d *Device) publish(addr uint64, entry []byte) {
	pci.Publish(d.bus.Memory(addr, uint64(len(entry))), entry, 0)
}
