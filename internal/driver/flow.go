package driver

import (
	"net"
	"net/netip"
)

// A FlowDevice is a Device with [FeatureFlowSteering].
type FlowDevice interface {
	CreateFlow(QP, FlowSpec) (Object, error)
}

// A FlowSpec is a rule that steers packets to a QP. A field that is zero matches
// every packet.
type FlowSpec struct {
	Port     uint8
	Priority uint16

	SrcMAC, DstMAC   net.HardwareAddr
	EtherType, VLAN  Match16
	SrcIP, DstIP     netip.Prefix
	Protocol         uint8 // the IP number of TCP or UDP
	SrcPort, DstPort Match16
}

// A Match16 matches a field whose bits in Mask are those of Value.
type Match16 struct{ Value, Mask uint16 }
