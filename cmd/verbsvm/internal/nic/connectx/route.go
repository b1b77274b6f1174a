package connectx

import "net/netip"

// The address vector of a UD or DC WQE.
var (
	avQKey      = field{0x00, 32}
	avDCKey     = field{0x00, 64}
	avExtended  = field{0x40, 1}
	avQP        = field{0x48, 24}
	avLevel     = field{0x64, 4}
	avLID       = field{0x70, 16} // or the UDP source port
	avMAC       = field{0xa0, 48}
	avClass     = field{0xd0, 8}
	avHopLimit  = field{0xd8, 8}
	avGlobal    = field{0xe1, 1}
	avGIDIndex  = field{0xe4, 8}
	avFlowLabel = field{0xec, 20}
)

const avGID part = 0x100

// A route is where a message is addressed to.
type route struct {
	qp                         uint32
	lid, level, udpPort        uint32
	mac                        uint64
	global                     bool
	source                     gid // invalid if the index names no GID
	destination                netip.Addr
	class, hopLimit, flowLabel uint32
}

// routeOf reads a WQE's address vector or, if it has none, its QP's path.
func (d *Device) routeOf(q *qp, w *wqe) route {
	c, index := q.ctx, pathGIDIndex
	r := route{
		qp: c.get(qpRemote), lid: c.get(pathLID), level: c.get(pathLevel), udpPort: c.get(pathUDPPort), mac: c.get64(pathMAC),
		global: c.is(pathGlobal), destination: c.from(pathGID).gid(),
		class: c.get(pathClass), hopLimit: c.get(pathHopLimit), flowLabel: c.get(pathFlowLabel),
	}
	if w.address != nil {
		c, index = w.address, avGIDIndex
		r = route{
			qp: c.get(avQP), lid: c.get(avLID), level: c.get(avLevel), udpPort: c.get(avLID), mac: c.get64(avMAC),
			global: c.is(avGlobal), destination: c.from(avGID).gid(),
			class: c.get(avClass), hopLimit: c.get(avHopLimit), flowLabel: c.get(avFlowLabel),
		}
	}
	if d.options.Ethernet {
		r.global, r.source = true, d.gids[c.get(index)]
	} else if !c.is(index) {
		r.source = gid{addr: portGID()}
	}
	d.observe(q, r)
	return r
}

func (d *Device) observe(q *qp, r route) {
	if q.kernel || !r.global {
		return
	}
	d.stats.FlowLabel, d.stats.TrafficClass, d.stats.HopLimit = r.flowLabel, r.class, r.hopLimit
	if r.source.version == roceV2 {
		if d.stats.UDPSourcePort = r.udpPort; r.udpPort < minUDPPort {
			d.bus.Violation("%v: RoCE v2 source port %#x is below %#x", q, r.udpPort, minUDPPort)
		}
	}
}

// arrives reports whether a unicast route leads back to the port.
func (d *Device) arrives(r route) bool {
	if !d.options.Ethernet {
		return r.lid == portLID && (!r.global || r.destination == portGID())
	}
	for _, own := range d.gids {
		if r.source.addr.IsValid() && own == (gid{r.destination, r.mac, r.source.version}) {
			return true
		}
	}
	return false
}

// target returns the QP at the end of a route, if it is ready to receive.
func (d *Device) target(r route) *qp {
	to := d.qps.live[r.qp]
	if r.qp == gsiNumber {
		to = d.gsi
	}
	if to == nil || !to.receiving() || !d.arrives(r) {
		return nil
	}
	return to
}

const gsiNumber = 1

// Flags in the top byte of a CQE's source field, above the service level or,
// on Ethernet, the kind of header.
const (
	sourceHasGRH = 0x10
	sourceIPv6   = 0x01
	sourceIPv4   = 0x02
)

// describe tells a receive completion where its message came from.
func (d *Device) describe(e *cqe, from *qp, r route) {
	number := from.number
	if from == d.gsi {
		number = gsiNumber
	}
	be.PutUint32(e[cqeSource:], number)
	switch {
	case !d.options.Ethernet:
		be.PutUint16(e[cqeLID:], portLID)
		e[cqeSource] = byte(r.level)
	case r.overIPv4():
		e[cqeSource] = sourceIPv4
	case r.source.version == roceV2:
		e[cqeSource] = sourceIPv6
	}
	if r.global {
		e[cqeSource] |= sourceHasGRH
	}
}

func (r route) overIPv4() bool { return r.source.version == roceV2 && r.source.addr.Is4In6() }
