package fabric

import (
	"encoding/binary"
	"slices"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
)

const multicastQP = 1<<24 - 1

// A member is a QP in a multicast group.
type member struct {
	group driver.Group
	qp    *qp
}

func (q *qp) AttachMulticast(group driver.Group) error {
	defer q.f.lock().unlock()
	if q.nic.lost {
		return syscall.EIO
	}
	if m := (member{group, q}); !slices.Contains(q.port.members, m) {
		q.port.members = append(q.port.members, m)
	}
	return nil
}

func (q *qp) DetachMulticast(group driver.Group) error {
	defer q.f.lock().unlock()
	for _, p := range q.nic.device.ports {
		p.members = slices.DeleteFunc(p.members, func(m member) bool { return m == member{group, q} })
	}
	return nil
}

// arriveAsDatagram gives a UD packet to t, which may be nil, or to the members of its group.
func (p *packet) arriveAsDatagram(t *qp) {
	if !p.route.multicast() {
		t.receiveDatagram(p)
		return
	}
	for _, m := range p.to.members {
		routed := p.to.link() != driver.LinkInfiniBand || m.group.LID == p.route.LID
		if routed && m.group.GID == p.route.GID && p.target == multicastQP {
			m.qp.receiveDatagram(p)
		}
	}
}

func (q *qp) receiveDatagram(p *packet) {
	if q == nil || q.kind != driver.UD || !q.accepts(p) || q.attr.QKey != p.dest.QKey || q.recv.posted.len == 0 {
		return
	}
	header := p.header()
	if q.deliver(p, q.recv, q.recvCQ, &header) != driver.StatusSuccess && q.nic.device.model != EFA {
		q.fail()
	}
}

// describeSource says in a completion where its datagram came from.
func (q *qp) describeSource(c *driver.Completion, p *packet) {
	const unknownSender = 0xffff
	c.SourceQP, c.PKeyIndex = p.sender.number, q.attr.PKeyIndex
	if q.kind == driver.UD {
		c.Flags |= driver.HasHeaderRoom
	}
	if p.hasHeader() {
		c.Flags |= driver.HasGRH
	}
	switch q.nic.device.model {
	case ConnectXInfiniBand:
		c.SourceLID, c.SL = p.from.lid, p.route.SL
	case EFA:
		if c.SourceLID = unknownSender; q.pd.handles[p.from] > 0 {
			c.SourceLID = p.from.lid
		}
	default:
	}
}

func (p *packet) hasHeader() bool { return p.route.Global && p.from.device.model != EFA }

// A networkHeader comes before the payload of a UD receive: a global route header, an IPv6 header, or an IPv4 header
// in the last 20 bytes.
type networkHeader [40]byte

func (p *packet) header() (h networkHeader) {
	const (
		udp, nextIsTransport = 17, 0x1b
		transportBytes       = 12 + 8 + 4 // the base and datagram headers, and the checksum
		udpBytes             = 8
	)
	r, length := p.route, uint16(p.Len+transportBytes)
	if !p.hasHeader() {
		return h
	}
	if r.source.kind == driver.GIDRoCEv2 && r.source.addr.Is4() && r.target.Is4() {
		v4, source, target := h[20:], r.source.addr.As4(), r.target.As4()
		v4[0], v4[1], v4[8], v4[9] = 0x45, r.TrafficClass, r.HopLimit, udp
		binary.BigEndian.PutUint16(v4[2:], uint16(len(v4))+udpBytes+length)
		copy(v4[12:], source[:])
		copy(v4[16:], target[:])
		binary.BigEndian.PutUint16(v4[10:], checksum(v4))
		return h
	}
	h[6], h[7] = nextIsTransport, r.HopLimit
	if r.source.kind == driver.GIDRoCEv2 {
		h[6], length = udp, length+udpBytes
	}
	source := r.source.addr.As16()
	binary.BigEndian.PutUint32(h[:], 6<<28|uint32(r.TrafficClass)<<20|r.FlowLabel)
	binary.BigEndian.PutUint16(h[4:], length)
	copy(h[8:], source[:])
	copy(h[24:], r.GID[:])
	return h
}

func checksum(header []byte) uint16 {
	var sum uint32
	for i := 0; i < len(header); i += 2 {
		sum += uint32(binary.BigEndian.Uint16(header[i:]))
	}
	return ^uint16(sum % 0xffff)
}
