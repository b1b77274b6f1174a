package kernel

import (
	"errors"
	"math"
	"syscall"

	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// DeviceAttr is the answer to the extended device query. After the plain one,
// only Base is filled.
type DeviceAttr = abi.ExQueryDeviceResp

// QueryDevice tries the extended query, and then the plain one, which leaves
// p.Out as it was.
func (c *Context) QueryDevice(p Payload) (DeviceAttr, error) {
	var attr DeviceAttr
	err := c.write(extended|abi.CmdQueryDevice, Bytes(&abi.ExQueryDevice{}), Bytes(&attr), p)
	if errors.Is(err, syscall.EOPNOTSUPP) || errors.Is(err, syscall.ENOSYS) {
		err = c.write(abi.CmdQueryDevice, Bytes(&abi.QueryDevice{}), Bytes(&attr.Base), Payload{})
	}
	attr.DeviceCapFlagsEx |= uint64(attr.Base.DeviceCapFlags)
	return attr, err
}

// A LinkLayer is what a port is cabled to.
type LinkLayer uint8

// The link layers. EFA's is unspecified.
const (
	LinkUnspecified LinkLayer = abi.LinkLayerUnspecified
	LinkInfiniBand  LinkLayer = abi.LinkLayerInfiniband
	LinkEthernet    LinkLayer = abi.LinkLayerEthernet
)

// PortAttr is the answer to QueryPort.
type PortAttr = abi.QueryPortRespEx

// QueryPort describes a port. Ports count from one.
func (c *Context) QueryPort(port uint8) (PortAttr, error) {
	var attr PortAttr
	err := c.Invoke(abi.ObjectDevice, abi.MethodQueryPort,
		ioctl.Const(abi.AttrQueryPortPortNum, uint64(port)),
		out(abi.AttrQueryPortResp, &attr))
	return attr, err
}

// A GIDEntry is an entry of a port's address table.
type GIDEntry struct {
	GID     [16]byte
	Index   int
	Port    uint8
	Type    uint32
	IfIndex int // zero without a network interface
}

// QueryGIDs returns the entries in use, on all ports.
func (c *Context) QueryGIDs() ([]GIDEntry, error) {
	size := len(Bytes(&abi.GIDEntry{}))
	// A table that does not fit gives EINVAL. Few have more than a handful
	// of entries, so the largest buffer that an attribute takes comes second.
	raw, err := c.queryGIDs(32, size)
	if errors.Is(err, syscall.EINVAL) {
		raw, err = c.queryGIDs(math.MaxUint16/size, size)
	}
	table := make([]GIDEntry, len(raw))
	for i, e := range raw {
		table[i] = GIDEntry{
			GID: [16]byte(Bytes(&e.GID)), Index: int(e.GIDIndex), Port: uint8(e.PortNum),
			Type: e.GIDType, IfIndex: int(e.NetdevIfindex),
		}
	}
	return table, err
}

func (c *Context) queryGIDs(room, entrySize int) ([]abi.GIDEntry, error) {
	entries := make([]abi.GIDEntry, room)
	var count uint64
	err := c.Invoke(abi.ObjectDevice, abi.MethodQueryGIDTable,
		ioctl.Const(abi.AttrQueryGIDTableEntrySize, uint64(entrySize)),
		ioctl.Out(abi.AttrQueryGIDTableRespEntries, sliceBytes(entries)),
		out(abi.AttrQueryGIDTableRespNumEntries, &count))
	return entries[:min(count, uint64(room))], err
}
