package connectx

import "github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"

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
	engine.GlobalRoute // Its Source is invalid if the index names no GID.
	global             bool
	qp, udpPort        uint32
	lid, level         uint32
	mac                uint64
	from               port
	pkey               uint16
}

// routeFields says where an address vector, or a QP's context, holds a route.
type routeFields struct {
	qp, lid, level, udpPort, mac, global field
	gidIndex, class, hopLimit, flowLabel field
	gid                                  part
}

var (
	pathRoute = routeFields{
		qp: qpRemote, lid: pathLID, level: pathLevel, udpPort: pathUDPPort, mac: pathMAC, global: pathGlobal,
		gidIndex: pathGIDIndex, class: pathClass, hopLimit: pathHopLimit, flowLabel: pathFlowLabel, gid: pathGID,
	}
	vectorRoute = routeFields{
		qp: avQP, lid: avLID, level: avLevel, udpPort: avLID, mac: avMAC, global: avGlobal,
		gidIndex: avGIDIndex, class: avClass, hopLimit: avHopLimit, flowLabel: avFlowLabel, gid: avGID,
	}
)

// routeOf reads a WQE's address vector or, if it has none, its QP's path.
func (d *Device) routeOf(q *qp, w *wqe) route {
	c, f := q.ctx, pathRoute
	if w.address != nil {
		c, f = w.address, vectorRoute
	}
	r := route{
		global: c.is(f.global), qp: c.get(f.qp), udpPort: c.get(f.udpPort),
		lid: c.get(f.lid), level: c.get(f.level), mac: c.get64(f.mac),
		from: q.port(), pkey: q.pkey(),
	}
	r.Destination = c.from(f.gid).gid()
	r.Class, r.HopLimit, r.FlowLabel = c.get(f.class), c.get(f.hopLimit), c.get(f.flowLabel)
	if d.options.Ethernet {
		source := d.gids[c.get(f.gidIndex)]
		r.global, r.Source, r.RoCEv2 = true, source.addr, source.v2
	} else if !c.is(f.gidIndex) {
		r.Source = r.from.gid()
	}
	d.observe(q, r)
	return r
}

func (d *Device) observe(q *qp, r route) {
	if q.kernel || !r.global {
		return
	}
	d.stats.FlowLabel, d.stats.TrafficClass, d.stats.HopLimit = r.FlowLabel, r.Class, r.HopLimit
	if r.RoCEv2 {
		d.stats.UDPSourcePort = r.udpPort
		if r.udpPort < minUDPPort {
			d.bus.Violation("%v: RoCE v2 source port %#x is below %#x", q, r.udpPort, minUDPPort)
		}
	}
}

func (q *qp) port() port   { return portIn(q.ctx, pathPort) }
func (q *qp) pkey() uint16 { return q.device.pkey(q.ctx.get(pathPKeyIndex)) }

// arrives reports whether a unicast route leads to a QP's port and partition.
func (d *Device) arrives(r route, to *qp) bool {
	if !d.options.Ethernet {
		p := to.port()
		addressed := r.lid == p.lid() && (!r.global || r.Destination == p.gid())
		return addressed && d.isUp(r.from) && d.isUp(p) && samePartition(r.pkey, to.pkey())
	}
	for _, own := range d.gids {
		if r.Source.IsValid() && own == (gid{r.Destination, r.mac, r.RoCEv2}) {
			return true
		}
	}
	return false
}

// target returns the QP at the end of a unicast route, or nil.
func (d *Device) target(r route) *qp {
	to := d.qps.Get(r.qp)
	if r.qp == gsiNumber {
		to = d.gsi[1]
		if !d.options.Ethernet && r.lid != portLID {
			to = d.gsi[2]
		}
	}
	if to == nil || !d.arrives(r, to) {
		return nil
	}
	return to
}

// Route implements [engine.WQE].
func (w *wqe) Route() []engine.Target {
	from, d := w.from, w.from.device
	w.route = d.routeOf(from, w)
	if from.service == serviceUD {
		return d.datagramTargets(w)
	}
	to := d.target(w.route)
	if to == nil || !w.suits(to) {
		return nil
	}
	target := engine.Target{QP: to.QP, PD: to.PD}
	if to.service == serviceXRC {
		s := d.srqs.Get(w.srq)
		target.Invalid = s == nil || !s.xrc || s.domain != to.ctx.get(qpXRCD)
		if !target.Invalid {
			target.PD = s.pd
		}
	}
	return []engine.Target{target}
}

// suits reports whether a QP is of the kind that takes a connected message.
func (w *wqe) suits(to *qp) bool {
	if w.from.service == serviceDCI {
		return to.service == serviceDCT && w.address.get64(avDCKey) == to.ctx.get64(qpDCKey)
	}
	return to.service == w.from.service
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
	number := from.Number
	if from.gsi {
		number = gsiNumber
	}
	be.PutUint32(e[cqeSource:], number)
	switch {
	case !d.options.Ethernet:
		be.PutUint16(e[cqeLID:], uint16(r.from.lid()))
		e[cqeSource] = byte(r.level)
	case r.OverIPv4():
		e[cqeSource] = sourceIPv4
	case r.RoCEv2:
		e[cqeSource] = sourceIPv6
	}
	if r.global {
		e[cqeSource] |= sourceHasGRH
	}
}
