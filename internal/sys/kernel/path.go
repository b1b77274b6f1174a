package kernel

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

func destOf(p driver.Path) abi.QPDest {
	return abi.QPDest{
		DGID: p.GID, FlowLabel: p.FlowLabel, DLID: p.LID, SGIDIndex: p.SourceIndex, HopLimit: p.HopLimit,
		TrafficClass: p.TrafficClass, SL: p.SL, SrcPathBits: p.PathBits, StaticRate: p.StaticRate,
		IsGlobal: bit(p.Global), PortNum: p.Port,
	}
}

func pathOf(d abi.QPDest) driver.Path {
	return driver.Path{
		Port: d.PortNum, LID: d.DLID, SL: d.SL, PathBits: d.SrcPathBits, StaticRate: d.StaticRate,
		Global: d.IsGlobal != 0, GID: d.DGID, SourceIndex: d.SGIDIndex, FlowLabel: d.FlowLabel,
		HopLimit: d.HopLimit, TrafficClass: d.TrafficClass,
	}
}

// An AH is an address handle.
type AH struct{ reference }

// CreateAH creates an address handle. On Ethernet it resolves the neighbour,
// which can take a second.
func (c *Context) CreateAH(pd driver.PD, path driver.Path, p Payload) (AH, error) {
	cmd := abi.CreateAH{PDHandle: uint32(handleOf(pd)), Attr: abi.AHAttr{
		GRH: abi.GlobalRoute{
			DGID: path.GID, FlowLabel: path.FlowLabel, SGIDIndex: path.SourceIndex,
			HopLimit: path.HopLimit, TrafficClass: path.TrafficClass,
		},
		DLID: path.LID, SL: path.SL, SrcPathBits: path.PathBits, StaticRate: path.StaticRate,
		IsGlobal: bit(path.Global), PortNum: path.Port,
	}}
	var resp abi.CreateAHResp
	err := c.write(abi.CmdCreateAH, Bytes(&cmd), Bytes(&resp), p)
	return AH{reference{c, Handle(resp.AHHandle)}}, err
}

func (AH) Sent(driver.Completion) bool { return false }

func (ah AH) Destroy() error {
	return ah.destroy(abi.ObjectAH, abi.MethodAHDestroy, abi.AttrDestroyAHHandle)
}
