package uverbs

import (
	"sync"

	"github.com/goverbs/goverbs/internal/driver"
)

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

// A link is what the device keeps of a port.
type link struct {
	layer      LinkLayer
	globalOnly bool // Every path needs a GID.
	rawOnly    bool // It is on Ethernet with RoCE turned off, as in switchdev mode.

	// An InfiniBand port changes only with an event, and asking for its state costs several commands to the firmware.
	mu    sync.Mutex
	known Optional[Port]
	pkeys []PKey // the start of the partition table
}

// forget follows an event of the port.
func (l *link) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.known, l.pkeys = Optional[Port]{}, nil
}

func (d *Device) learnLinks() error {
	d.links = make([]link, d.attr.Ports)
	connects := false
	for i := range d.links {
		attr, err := d.provider.QueryPort(uint8(i + 1))
		if err != nil {
			return err
		}
		l := &d.links[i]
		l.layer = LinkLayer(attr.LinkLayer)
		l.globalOnly = l.layer != LinkInfiniBand || attr.GRHRequired
		l.rawOnly = l.layer == LinkEthernet && attr.GIDTableSize == 0
		connects = connects || !l.rawOnly
	}
	if !connects {
		d.traits.Features &^= driver.Features(featuresOfRDMA)
	}
	return nil
}

// featuresOfRDMA are those that a device with raw packet QPs alone cannot use.
const featuresOfRDMA = FeatureRC | FeatureUC | FeatureUD | FeatureSRD | FeatureXRC | FeatureDC | FeatureRead |
	FeatureWrite | FeatureAtomics | FeatureAtomicWrite | FeatureFlush | FeatureWindows | FeatureMulticast | FeatureSRQ |
	FeatureScatterToCQE

// Port describes the port of that number, as ibv_query_port does. Ports count from 1.
func (d *Device) Port(number int) (Port, error) {
	return produce(d, "query port", func() (Port, error) { return d.queryPort(number) })
}

// knownPort is queryPort that may answer from memory.
func (d *Device) knownPort(number int) (Port, error) {
	if number < 1 || number > len(d.links) || d.links[number-1].layer != LinkInfiniBand {
		return d.queryPort(number)
	}
	l := &d.links[number-1]
	l.mu.Lock()
	defer l.mu.Unlock()
	if port, ok := l.known.Get(); ok {
		return port, nil
	}
	port, err := d.queryPort(number)
	if err == nil && port.State == PortActive {
		l.known = Set(port)
	}
	return port, err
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

// A fitness says how likely a port is to reach a peer.
type fitness uint8

const (
	portInactive   fitness = iota
	portIsolated           // It has no RDMA, or no address in this network namespace.
	portIWARP              // Its QPs have no Endpoints, which most programs that take the default device trade.
	portRestricted         // It has only a link-local address, or is a limited member of every partition.
	portReady
)

func (d *Device) fitness(number int) fitness {
	port, err := d.knownPort(number)
	if err != nil || port.State != PortActive {
		return portInactive
	}
	source, err := d.chooseSource(sourceWish{port: number})
	_, pkey := d.defaultPKey(port)
	switch {
	case err != nil:
		return portIsolated
	case d.attr.IWARP:
		return portIWARP
	case port.LinkLayer == LinkEthernet && source.Addr.IsLinkLocalUnicast(), !pkey.isFull():
		return portRestricted
	}
	return portReady
}

// bestPort returns the first of the fittest ports.
func (d *Device) bestPort() (best int, most fitness) {
	best = 1
	for number := 1; number <= d.attr.Ports && most < portReady; number++ {
		if fit := d.fitness(number); fit > most {
			best, most = number, fit
		}
	}
	return best, most
}

func (d *Device) defaultPort() int {
	if d.attr.Ports == 1 {
		return 1
	}
	number, _ := d.bestPort()
	return number
}
