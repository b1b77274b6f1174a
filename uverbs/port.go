package uverbs

import "github.com/goverbs/goverbs/internal/driver"

// A PortState says whether a port can carry traffic.
type PortState uint8

// The states. An InfiniBand port stays in PortInit until a subnet manager has
// configured it.
const (
	PortDown   = PortState(driver.PortDown)
	PortInit   = PortState(driver.PortInit)
	PortArmed  = PortState(driver.PortArmed)
	PortActive = PortState(driver.PortActive)
)

// String returns the state in lower case.
func (s PortState) String() string {
	return nameIn([]string{PortDown: "down", PortInit: "init", PortArmed: "armed", PortActive: "active"}, s, "state")
}

// A LinkLayer is the kind of network that a port is on.
type LinkLayer uint8

// The link layers. EFA's is LinkOther.
const (
	LinkOther      = LinkLayer(driver.LinkUnspecified)
	LinkInfiniBand = LinkLayer(driver.LinkInfiniBand)
	LinkEthernet   = LinkLayer(driver.LinkEthernet)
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
		attr, err := d.provider.QueryPort(uint8(number))
		if err != nil {
			return err
		}
		layer := LinkLayer(attr.LinkLayer)
		d.links = append(d.links, link{layer, layer != LinkInfiniBand || attr.GRHRequired})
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
	a, err := d.provider.QueryPort(uint8(number))
	return Port{
		Number: number, State: PortState(a.State), LinkLayer: LinkLayer(a.LinkLayer),
		MTU: a.MTU, MaxMTU: a.MaxMTU, MaxMessageSize: a.MaxMessageSize, BitsPerSecond: a.BitsPerSecond,
		LID: a.LID, SubnetManagerLID: a.SubnetManagerLID, LMC: a.LMC,
		GIDTableSize: a.GIDTableSize, PKeyTableSize: a.PKeyTableSize,
	}, err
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
			key, err = d.provider.QueryPKey(uint8(port), i)
			keys[i] = PKey(key)
		}
		return keys, err
	})
}
