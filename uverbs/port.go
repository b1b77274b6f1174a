package uverbs

import (
	"cmp"
	"math"

	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// A PortState says whether a port can carry traffic.
type PortState uint8

// The states. An InfiniBand port stays in PortInit until a subnet manager has
// configured it.
const (
	PortDown   PortState = abi.PortDown
	PortInit   PortState = abi.PortInit
	PortArmed  PortState = abi.PortArmed
	PortActive PortState = abi.PortActive
)

// String returns the state in lower case.
func (s PortState) String() string {
	return nameIn([]string{PortDown: "down", PortInit: "init", PortArmed: "armed", PortActive: "active"}, s, "state")
}

// A LinkLayer is the kind of network that a port is on.
type LinkLayer uint8

// The link layers. EFA's is LinkOther.
const (
	LinkOther      = LinkLayer(kernel.LinkUnspecified)
	LinkInfiniBand = LinkLayer(kernel.LinkInfiniBand)
	LinkEthernet   = LinkLayer(kernel.LinkEthernet)
)

// String returns the name of the link layer.
func (l LinkLayer) String() string {
	return nameIn([]string{LinkOther: "other", LinkInfiniBand: "InfiniBand", LinkEthernet: "Ethernet"}, l, "link layer")
}

// A Port describes a port at one moment.
type Port struct {
	Number    int // from 1
	State     PortState
	LinkLayer LinkLayer

	MTU            int // bytes of payload in a packet; on Ethernet it follows the interface's MTU
	MaxMTU         int
	MaxMessageSize int
	BitsPerSecond  uint64 // nominal; zero if unknown

	// The addresses of an InfiniBand port.
	LID, SubnetManagerLID uint16
	LMC                   uint8

	GIDTableSize, PKeyTableSize int
}

// A link holds what never changes about a port.
type link struct {
	layer      LinkLayer
	globalOnly bool // every path needs a GID
}

func (d *Device) learnLinks() error {
	for number := 1; number <= d.attr.Ports; number++ {
		attr, err := d.kernel.QueryPort(uint8(number))
		if err != nil {
			return err
		}
		layer := LinkLayer(attr.LegacyResp.LinkLayer)
		d.links = append(d.links, link{layer, layer != LinkInfiniBand || attr.LegacyResp.Flags&abi.PortFlagGRHRequired != 0})
	}
	return nil
}

// Port describes the port of that number. Ports count from 1.
func (d *Device) Port(number int) (Port, error) {
	return produce(d, "query port", func() (Port, error) { return d.queryPort(number) })
}

func (d *Device) queryPort(number int) (Port, error) {
	if err := inRange("Port", number, 1, d.attr.Ports); err != nil {
		return Port{}, err
	}
	attr, err := d.kernel.QueryPort(uint8(number))
	a := &attr.LegacyResp
	return Port{
		Number: number, State: PortState(a.State), LinkLayer: LinkLayer(a.LinkLayer),
		MTU: ibta.MTUCode(a.ActiveMTU).Bytes(), MaxMTU: ibta.MTUCode(a.MaxMTU).Bytes(),
		MaxMessageSize: int(min(a.MaxMsgSz, math.MaxInt32)),
		BitsPerSecond:  linkRate(a.ActiveWidth, cmp.Or(attr.ActiveSpeedEx, uint32(a.ActiveSpeed))),
		LID:            a.LID, SubnetManagerLID: a.SMLID, LMC: a.LMC,
		GIDTableSize: int(a.GIDTblLen), PKeyTableSize: int(a.PKeyTblLen),
	}, err
}

// linkRate multiplies the lanes by the rate of one, both given as codes.
func linkRate(width uint8, speed uint32) uint64 {
	lanes := map[uint8]uint64{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
	rates := map[uint32]uint64{1: 2.5e9, 2: 5e9, 4: 10e9, 8: 10e9, 16: 14e9, 32: 25e9, 64: 50e9, 128: 100e9, 256: 200e9}
	return lanes[width] * rates[speed]
}

// activePort returns the first active port, or else port 1.
func (d *Device) activePort() (number int, active bool) {
	for number := 1; number <= d.attr.Ports; number++ {
		if p, err := d.queryPort(number); err == nil && p.State == PortActive {
			return number, true
		}
	}
	return 1, false
}

func (d *Device) defaultPort() int {
	if d.attr.Ports == 1 {
		return 1
	}
	number, _ := d.activePort()
	return number
}

// A PKey is an InfiniBand partition key. Its top bit marks full membership.
type PKey uint16

// PKeys returns a port's partition table. A key's position is its
// [QPConfig.PKeyIndex].
func (d *Device) PKeys(port int) ([]PKey, error) {
	return produce(d, "query P_Keys", func() ([]PKey, error) {
		p, err := d.queryPort(port)
		keys := make([]PKey, p.PKeyTableSize)
		for i := 0; err == nil && i < len(keys); i++ {
			var key uint16
			key, err = kernel.PKey(d.info.Name, uint8(port), i)
			keys[i] = PKey(key)
		}
		return keys, err
	})
}
