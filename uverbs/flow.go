package uverbs

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"syscall"

	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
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
	handle kernel.Handle
}

// CreateFlow steers the packets that match rule to the QP.
func (qp *QP) CreateFlow(rule FlowRule) (*Flow, error) {
	d := qp.object.dev
	return produce(d, "create flow", func() (*Flow, error) {
		if err := cmp.Or(d.require(FeatureFlowSteering), rule.check(qp.config.Type)); err != nil {
			return nil, err
		}
		spec := kernel.FlowSpec{QP: qp.handle.Handle(), Port: uint8(qp.config.Port), Priority: uint16(rule.Priority), Ethernet: rule.ethernet()}
		rule.addNetwork(&spec)
		rule.addTransport(&spec)
		handle, err := d.kernel.CreateFlow(spec)
		switch {
		case errors.Is(err, syscall.EPERM):
			return nil, explainf(err, err, "steering packets needs the capability CAP_NET_RAW")
		case errors.Is(err, syscall.ENOMEM) && rule.Priority > 0:
			return nil, explainf(ErrInvalid, err, "the device has no room for a rule of priority %d; try a lower number", rule.Priority)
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

// match16 returns the value and the mask that match a field, or anything.
func match16(o Optional[uint16], bits uint16) (value, mask abi.BE16) {
	if !o.present {
		return value, mask
	}
	return abi.ToBE16(o.value), abi.ToBE16(bits)
}

func matchMAC(mac net.HardwareAddr) (value, mask [macSize]byte) {
	for i := range copy(value[:], mac) {
		mask[i] = math.MaxUint8
	}
	return value, mask
}

// matchIP returns an IPv4 prefix in the first four bytes.
func matchIP(p netip.Prefix) (value, mask [16]byte) {
	if p.IsValid() {
		copy(value[:], p.Masked().Addr().AsSlice())
		copy(mask[:], net.CIDRMask(p.Bits(), p.Addr().BitLen()))
	}
	return value, mask
}

func (r *FlowRule) ethernet() *abi.FlowSpecEth {
	var e abi.FlowSpecEth
	e.Val.SrcMAC, e.Mask.SrcMAC = matchMAC(r.SrcMAC)
	e.Val.DstMAC, e.Mask.DstMAC = matchMAC(r.DstMAC)
	e.Val.EtherType, e.Mask.EtherType = match16(r.EtherType, math.MaxUint16)
	e.Val.VLANTag, e.Mask.VLANTag = match16(r.VLAN, maxVLAN)
	return &e
}

func (r *FlowRule) addNetwork(spec *kernel.FlowSpec) {
	src, srcMask := matchIP(r.SrcIP)
	dst, dstMask := matchIP(r.DstIP)
	word := func(b [16]byte) abi.BE32 { return abi.ToBE32(binary.BigEndian.Uint32(b[:])) }
	switch {
	case r.SrcIP.Addr().Is4() || r.DstIP.Addr().Is4():
		spec.IPv4 = &abi.FlowSpecIPv4{
			Val:  abi.FlowIPv4Filter{SrcIP: word(src), DstIP: word(dst)},
			Mask: abi.FlowIPv4Filter{SrcIP: word(srcMask), DstIP: word(dstMask)},
		}
	case r.SrcIP.IsValid() || r.DstIP.IsValid():
		spec.IPv6 = &abi.FlowSpecIPv6{
			Val:  abi.FlowIPv6Filter{SrcIP: src, DstIP: dst},
			Mask: abi.FlowIPv6Filter{SrcIP: srcMask, DstIP: dstMask},
		}
	}
}

func (r *FlowRule) addTransport(spec *kernel.FlowSpec) {
	var ports abi.FlowSpecTCPUDP
	ports.Val.SrcPort, ports.Mask.SrcPort = match16(r.SrcPort, math.MaxUint16)
	ports.Val.DstPort, ports.Mask.DstPort = match16(r.DstPort, math.MaxUint16)
	switch r.Protocol {
	case TCP:
		spec.TCP = &ports
	case UDP:
		spec.UDP = &ports
	}
}

// String names the flow.
func (f *Flow) String() string { return fmt.Sprintf("%s flow #%d", f.object.dev, f.object.cookie) }

// Close removes the rule.
func (f *Flow) Close() error { return f.object.close() }

func (f *Flow) destroy() error { return destroyed(f.object.dev.kernel.DestroyFlow(f.handle)) }
