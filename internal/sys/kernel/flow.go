package kernel

import "github.com/goverbs/goverbs/internal/sys/abi"

// A FlowSpec is a rule that steers packets to a QP. It matches the layers that
// are not nil, whose headers CreateFlow fills in.
type FlowSpec struct {
	QP       Handle
	Port     uint8
	Priority uint16
	Ethernet *abi.FlowSpecEth
	IPv4     *abi.FlowSpecIPv4
	IPv6     *abi.FlowSpecIPv6
	TCP, UDP *abi.FlowSpecTCPUDP
}

// CreateFlow installs a rule.
func (c *Context) CreateFlow(s FlowSpec) (Handle, error) {
	cmd := abi.CreateFlow{QPHandle: uint32(s.QP), FlowAttr: abi.FlowAttr{Type: abi.FlowAttrNormal, Priority: s.Priority, Port: s.Port}}
	var layers []byte
	for _, layer := range [][]byte{
		flowLayer(abi.FlowSpecTypeEth, s.Ethernet),
		flowLayer(abi.FlowSpecTypeIPv4, s.IPv4),
		flowLayer(abi.FlowSpecTypeIPv6, s.IPv6),
		flowLayer(abi.FlowSpecTypeTCP, s.TCP),
		flowLayer(abi.FlowSpecTypeUDP, s.UDP),
	} {
		if layer != nil {
			layers = append(layers, layer...)
			cmd.FlowAttr.NumOfSpecs++
		}
	}
	cmd.FlowAttr.Size = uint16(len(layers))
	var resp abi.CreateFlowResp
	err := c.write(extended|abi.ExCmdCreateFlow, append(Bytes(&cmd), layers...), Bytes(&resp), Payload{})
	return Handle(resp.FlowHandle), err
}

// flowLayer encodes a layer, each kind of which starts with the same header.
func flowLayer[T any](kind uint32, layer *T) []byte {
	if layer == nil {
		return nil
	}
	body := Bytes(layer)
	header := Bytes(&abi.FlowSpecHdr{Type: kind, Size: uint16(len(body))})
	return append(header, body[len(header):]...)
}

// DestroyFlow removes a rule.
func (c *Context) DestroyFlow(h Handle) error {
	return c.Invoke(abi.ObjectFlow, abi.MethodFlowDestroy, object(abi.AttrDestroyFlowHandle, h))
}
