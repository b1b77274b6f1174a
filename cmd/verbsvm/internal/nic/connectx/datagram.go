package connectx

import (
	"net/netip"
	"slices"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"
)

const (
	multicastQP       = mask24
	firstMulticastLID = 0xc000
	multicastMAC      = 1 << 40
	maxGroupMembers   = 48

	roceHeadersSize    = engine.GRHSize + udpHeaderSize + engine.TransportHeadersSize
	roceFrameOverheads = ethernetHeaderSize + vlanSize + fcsSize + roceHeadersSize
)

// datagramTargets returns the QPs that a UD message reaches.
func (d *Device) datagramTargets(w *wqe) (targets []engine.Target) {
	length := w.request.Length()
	if d.options.Ethernet && length+roceFrameOverheads > uint64(d.portMTU) {
		return nil
	}
	header := make([]byte, engine.GRHSize)
	if w.route.global {
		header = w.route.Header(length)
	}
	for _, to := range d.audience(w.from, w.route) {
		targets = append(targets, engine.Target{QP: to.QP, PD: to.PD, Header: header})
	}
	return targets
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
		addressed = r.mac&multicastMAC != 0 && r.Source.IsValid()
	}
	if !addressed {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(d.multicast[r.Destination]), func(to *qp) bool {
		return to == from && to.ctx.is(qpBlockOwnCast)
	})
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
