package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
)

// A Protocol is a transport protocol that a [FlowRule] can match.
type Protocol uint8

// The protocols, with their IP numbers.
const (
	TCP Protocol = 6
	UDP Protocol = 17
)

// A FlowRule matches the packets in which every field that is set agrees. The
// zero rule matches all.
type FlowRule struct {
	// Priority decides between rules that match a packet. The lowest wins.
	Priority int

	SrcMAC, DstMAC net.HardwareAddr
	EtherType      Optional[uint16]
	VLAN           Optional[uint16] // the id, of 12 bits

	SrcIP, DstIP netip.Prefix // of the same IP version

	Protocol         Protocol
	SrcPort, DstPort Optional[uint16] // with a Protocol
}

// A Flow steers incoming packets to a RawPacket QP, away from the kernel.
type Flow struct {
	object object
	handle driver.Object
}

// CreateFlow steers the packets that match rule to the QP. It replaces ibv_create_flow.
func (qp *QP) CreateFlow(rule FlowRule) (*Flow, error) {
	d := qp.object.dev
	return produce(d, "create flow", func() (*Flow, error) {
		steerer, err := extension[driver.FlowDevice](d, FeatureFlowSteering)
		if err = cmp.Or(err, rule.check(qp.config.Type)); err != nil {
			return nil, err
		}
		handle, err := steerer.CreateFlow(qp.handle, rule.spec(qp.config.Port))
		switch {
		case errors.Is(err, syscall.EPERM):
			return nil, explainf(err, err, "steering packets needs the capability CAP_NET_RAW")
		case errors.Is(err, syscall.ENOMEM) && rule.Priority > 0:
			return nil, explainf(ErrInvalid, err,
				"the device has no room for a rule of priority %d; try a lower number", rule.Priority)
		case err != nil:
			return nil, err
		}
		f := &Flow{handle: handle}
		f.object = d.newObject(f, rankFlow)
		f.object.adopt(&qp.object)
		return f, nil
	}, &qp.object)
}

const (
	macSize = 6
	maxVLAN = 1<<12 - 1
)

func (r *FlowRule) check(kind QPType) error {
	switch {
	case kind != RawPacket:
		return faultf(ErrInvalid, "only a RawPacket QP takes flows")
	case r.SrcMAC != nil && len(r.SrcMAC) != macSize, r.DstMAC != nil && len(r.DstMAC) != macSize:
		return faultf(ErrInvalid, "a MAC address must have %d bytes", macSize)
	case r.SrcIP.IsValid() != r.SrcIP.Addr().IsValid(), r.DstIP.IsValid() != r.DstIP.Addr().IsValid():
		return faultf(ErrInvalid, "the length of the prefix SrcIP or DstIP does not fit its address")
	case r.SrcIP.IsValid() && r.DstIP.IsValid() && r.SrcIP.Addr().Is4() != r.DstIP.Addr().Is4():
		return faultf(ErrInvalid, "SrcIP %s and DstIP %s are of different IP versions", r.SrcIP, r.DstIP)
	case r.Protocol != 0 && r.Protocol != TCP && r.Protocol != UDP:
		return faultf(ErrInvalid, "Protocol is %d, and must be TCP or UDP", r.Protocol)
	case r.Protocol == 0 && (r.SrcPort.present || r.DstPort.present):
		return faultf(ErrInvalid, "a port needs a Protocol")
	}
	return cmp.Or(inRange("Priority", r.Priority, 0, math.MaxUint16), inRange("VLAN", int(r.VLAN.value), 0, maxVLAN))
}

// match16 matches some bits of a field that is present, and otherwise anything.
func match16(field Optional[uint16], bits uint16) driver.Match16 {
	if !field.present {
		return driver.Match16{}
	}
	return driver.Match16{Value: field.value, Mask: bits}
}

func (r *FlowRule) spec(port int) driver.FlowSpec {
	return driver.FlowSpec{
		Port: uint8(port), Priority: uint16(r.Priority), SrcMAC: r.SrcMAC, DstMAC: r.DstMAC,
		EtherType: match16(r.EtherType, math.MaxUint16), VLAN: match16(r.VLAN, maxVLAN),
		SrcIP: r.SrcIP, DstIP: r.DstIP, Protocol: uint8(r.Protocol),
		SrcPort: match16(r.SrcPort, math.MaxUint16), DstPort: match16(r.DstPort, math.MaxUint16),
	}
}

// String names the flow.
func (f *Flow) String() string { return fmt.Sprintf("%s flow #%d", f.object.dev, f.object.cookie) }

// Close removes the rule.
func (f *Flow) Close() error { return f.object.close() }

func (f *Flow) destroy() error { return destroyed(f.handle.Destroy()) }
