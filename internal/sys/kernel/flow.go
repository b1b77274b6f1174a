package kernel

import (
	"encoding/binary"
	"math"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// A flow is a rule that steers packets to a QP.
type flow struct{ reference }

func (d *Device) CreateFlow(qp driver.QP, s driver.FlowSpec) (driver.Object, error) {
	cmd := abi.CreateFlow{
		QPHandle: uint32(handleOf(qp)),
		FlowAttr: abi.FlowAttr{Type: abi.FlowAttrNormal, Priority: s.Priority, Port: s.Port},
	}
	layers := [][]byte{ethernetLayer(&s), networkLayer(&s), transportLayer(&s)}
	layers = slices.DeleteFunc(layers, func(layer []byte) bool { return layer == nil })
	specs := slices.Concat(layers...)
	cmd.FlowAttr.NumOfSpecs, cmd.FlowAttr.Size = uint8(len(layers)), uint16(len(specs))
	var resp abi.CreateFlowResp
	err := d.Kernel.write(extended|abi.ExCmdCreateFlow, append(Bytes(&cmd), specs...), Bytes(&resp), Payload{})
	return flow{reference{d.Kernel, Handle(resp.FlowHandle)}}, err
}

func (f flow) Destroy() error {
	return f.destroy(abi.ObjectFlow, abi.MethodFlowDestroy, abi.AttrDestroyFlowHandle)
}

func ethernetLayer(s *driver.FlowSpec) []byte {
	var e abi.FlowSpecEth
	e.Val.SrcMAC, e.Mask.SrcMAC = matchMAC(s.SrcMAC)
	e.Val.DstMAC, e.Mask.DstMAC = matchMAC(s.DstMAC)
	e.Val.EtherType, e.Mask.EtherType = match16(s.EtherType)
	e.Val.VLANTag, e.Mask.VLANTag = match16(s.VLAN)
	return flowLayer(abi.FlowSpecTypeEth, &e)
}

// networkLayer returns nil for a rule that names no address.
func networkLayer(s *driver.FlowSpec) []byte {
	src, srcMask := matchIP(s.SrcIP)
	dst, dstMask := matchIP(s.DstIP)
	word := func(b [16]byte) abi.BE32 { return abi.ToBE32(binary.BigEndian.Uint32(b[:])) }
	switch {
	case s.SrcIP.Addr().Is4() || s.DstIP.Addr().Is4():
		return flowLayer(abi.FlowSpecTypeIPv4, &abi.FlowSpecIPv4{
			Val:  abi.FlowIPv4Filter{SrcIP: word(src), DstIP: word(dst)},
			Mask: abi.FlowIPv4Filter{SrcIP: word(srcMask), DstIP: word(dstMask)},
		})
	case s.SrcIP.IsValid() || s.DstIP.IsValid():
		return flowLayer(abi.FlowSpecTypeIPv6, &abi.FlowSpecIPv6{
			Val:  abi.FlowIPv6Filter{SrcIP: src, DstIP: dst},
			Mask: abi.FlowIPv6Filter{SrcIP: srcMask, DstIP: dstMask},
		})
	}
	return nil
}

// transportLayer returns nil for a rule that names no protocol.
func transportLayer(s *driver.FlowSpec) []byte {
	var ports abi.FlowSpecTCPUDP
	ports.Val.SrcPort, ports.Mask.SrcPort = match16(s.SrcPort)
	ports.Val.DstPort, ports.Mask.DstPort = match16(s.DstPort)
	switch s.Protocol {
	case syscall.IPPROTO_TCP:
		return flowLayer(abi.FlowSpecTypeTCP, &ports)
	case syscall.IPPROTO_UDP:
		return flowLayer(abi.FlowSpecTypeUDP, &ports)
	}
	return nil
}

// flowLayer encodes a layer, each kind of which starts with the same header.
func flowLayer[T any](kind uint32, layer *T) []byte {
	body := Bytes(layer)
	header := Bytes(&abi.FlowSpecHdr{Type: kind, Size: uint16(len(body))})
	return append(header, body[len(header):]...)
}

func match16(m driver.Match16) (value, mask abi.BE16) { return abi.ToBE16(m.Value), abi.ToBE16(m.Mask) }

func matchMAC(mac net.HardwareAddr) (value, mask [6]byte) {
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
