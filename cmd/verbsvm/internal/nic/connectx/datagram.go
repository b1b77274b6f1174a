package connectx

import (
	"net/netip"
	"slices"
)

const (
	grhSize            = 40
	ibHeadersSize      = 12 + 8 + 4 // base and datagram headers, and the invariant CRC
	protocolIB         = 0x1b
	multicastQP        = mask24
	firstMulticastLID  = 0xc000
	multicastMAC       = 1 << 40
	maxGroupMembers    = 48
	ownQKey            = 1 << 31 // in a WQE, stands for the QP's Q_Key
	roceFrameOverheads = ethernetHeaderSize + vlanSize + fcsSize + grhSize + udpHeaderSize + ibHeadersSize
)

// sendDatagram delivers a UD message to whoever will have it.
func (d *Device) sendDatagram(q *qp, w *wqe, data pieces) {
	r := d.routeOf(q, w)
	qkey := w.address.get(avQKey)
	if qkey&ownQKey != 0 {
		qkey = q.ctx.get(qpQKey)
	}
	d.traffic.sent.add(1, w.length)
	delivered := false
	if !d.options.Ethernet || w.length+roceFrameOverheads <= uint64(d.portMTU) {
		data = slices.Insert(data, 0, r.header(w.length))
		for _, to := range d.audience(q, r) {
			if to.service == serviceUD && to.receiving() && to.ctx.get(qpQKey) == qkey {
				delivered = d.receiveDatagram(message{from: q, to: to, srq: d.sharedQueue(to), route: r, wqe: w, local: data}) || delivered
			}
		}
	}
	if !delivered && !q.kernel {
		d.stats.Dropped++
	}
}

func (d *Device) audience(from *qp, r route) []*qp {
	if r.qp != multicastQP {
		if to := d.target(r); to != nil {
			return []*qp{to}
		}
		return nil
	}
	addressed := r.lid >= firstMulticastLID && r.global
	if d.options.Ethernet {
		addressed = r.mac&multicastMAC != 0 && r.source.addr.IsValid()
	}
	if !addressed {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(d.multicast[r.destination]), func(to *qp) bool {
		return to == from && to.ctx.is(qpBlockOwnCast)
	})
}

func (d *Device) receiveDatagram(m message) bool {
	r, ok := d.claim(m)
	if !ok {
		return false
	}
	if m.to == d.gsi {
		be.PutUint32(r.entry[cqeImmediate:], fullMember)
	}
	d.traffic.received.add(1, m.length)
	d.deliver(m.to, r, m.local, m.flags&flagSolicited != 0)
	return true
}

// header builds the 40 bytes that precede a received datagram: a global route
// header, an IPv6 header, or an IPv4 header in the second half.
func (r route) header(length uint64) []byte {
	h := make([]byte, grhSize)
	if !r.global {
		return h
	}
	payload, protocol := uint16(roundUp(length, 4)+ibHeadersSize), byte(protocolIB)
	if r.source.version == roceV2 {
		payload, protocol = payload+udpHeaderSize, protocolUDP
	}
	source, destination := r.source.addr.As16(), r.destination.As16()
	if r.overIPv4() {
		ip := h[grhSize-ipv4HeaderSize:]
		ip[0], ip[ipv4Class], ip[ipv4TTL], ip[ipv4Protocol] = 4<<4|ipv4HeaderSize/4, byte(r.class), byte(r.hopLimit), protocol
		be.PutUint16(ip[ipv4Length:], ipv4HeaderSize+payload)
		be.PutUint16(ip[ipv4Fragment:], ipv4DontFragment)
		copy(ip[ipv4Addresses:], slices.Concat(source[12:], destination[12:]))
		be.PutUint16(ip[ipv4Checksum:], checksum(ip))
		return h
	}
	be.PutUint32(h, 6<<28|r.class<<20|r.flowLabel)
	be.PutUint16(h[ipv6Length:], payload)
	h[ipv6Protocol], h[ipv6HopLimit] = protocol, byte(r.hopLimit)
	copy(h[ipv6Addresses:], slices.Concat(source[:], destination[:]))
	return h
}

func (d *Device) attach(q *qp, in, _ record) status {
	group := in.from(cmdContext).gid()
	switch members := d.multicast[group]; {
	case slices.Contains(members, q):
	case len(members) == maxGroupMembers:
		return statusExhausted
	default:
		d.multicast[group] = append(members, q)
	}
	return statusOK
}

func (d *Device) detach(q *qp, in, _ record) status {
	group := in.from(cmdContext).gid()
	if !slices.Contains(d.multicast[group], q) {
		return statusBadParam
	}
	d.leave(q, group)
	return statusOK
}

func (d *Device) leave(q *qp, group netip.Addr) {
	d.multicast[group] = slices.DeleteFunc(d.multicast[group], func(member *qp) bool { return member == q })
	if len(d.multicast[group]) == 0 {
		delete(d.multicast, group)
	}
}
