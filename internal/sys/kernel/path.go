package kernel

import "github.com/goverbs/goverbs/internal/sys/abi"

// A Path is the way to a peer's port.
type Path struct {
	Port       uint8
	LID        uint16
	SL         uint8
	PathBits   uint8
	StaticRate uint8

	// The rest counts only on a global path.
	Global       bool
	GID          [16]byte
	SourceIndex  uint8
	FlowLabel    uint32
	HopLimit     uint8
	TrafficClass uint8

	// SourceType is the abi.GIDType of the entry at SourceIndex. The kernel
	// does not need it, but a provider that builds address vectors does.
	SourceType uint32
}

func (p Path) dest() abi.QPDest {
	return abi.QPDest{
		DGID: p.GID, FlowLabel: p.FlowLabel, DLID: p.LID, SGIDIndex: p.SourceIndex, HopLimit: p.HopLimit,
		TrafficClass: p.TrafficClass, SL: p.SL, SrcPathBits: p.PathBits, StaticRate: p.StaticRate,
		IsGlobal: bit(p.Global), PortNum: p.Port,
	}
}

func pathOf(d abi.QPDest) Path {
	return Path{
		Port: d.PortNum, LID: d.DLID, SL: d.SL, PathBits: d.SrcPathBits, StaticRate: d.StaticRate,
		Global: d.IsGlobal != 0, GID: d.DGID, SourceIndex: d.SGIDIndex, FlowLabel: d.FlowLabel,
		HopLimit: d.HopLimit, TrafficClass: d.TrafficClass,
	}
}

// CreateAH creates an address handle. On Ethernet it resolves the neighbour,
// which can take a second.
func (c *Context) CreateAH(pd Handle, path Path, p Payload) (Handle, error) {
	cmd := abi.CreateAH{PDHandle: uint32(pd), Attr: abi.AHAttr{
		GRH: abi.GlobalRoute{
			DGID: path.GID, FlowLabel: path.FlowLabel, SGIDIndex: path.SourceIndex,
			HopLimit: path.HopLimit, TrafficClass: path.TrafficClass,
		},
		DLID: path.LID, SL: path.SL, SrcPathBits: path.PathBits, StaticRate: path.StaticRate,
		IsGlobal: bit(path.Global), PortNum: path.Port,
	}}
	var resp abi.CreateAHResp
	err := c.write(abi.CmdCreateAH, Bytes(&cmd), Bytes(&resp), p)
	return Handle(resp.AHHandle), err
}

// DestroyAH destroys an address handle.
func (c *Context) DestroyAH(h Handle) error {
	return c.Invoke(abi.ObjectAH, abi.MethodAHDestroy, object(abi.AttrDestroyAHHandle, h))
}

// A Group is a multicast group.
type Group struct {
	GID [16]byte
	LID uint16
}

// AttachMulticast makes a QP receive a group's datagrams.
func (c *Context) AttachMulticast(qp Handle, g Group) error {
	return c.write(abi.CmdAttachMcast, Bytes(&abi.AttachMcast{GID: g.GID, QPHandle: uint32(qp), Mlid: g.LID}), nil, Payload{})
}

// DetachMulticast undoes AttachMulticast.
func (c *Context) DetachMulticast(qp Handle, g Group) error {
	return c.write(abi.CmdDetachMcast, Bytes(&abi.DetachMcast{GID: g.GID, QPHandle: uint32(qp), Mlid: g.LID}), nil, Payload{})
}
