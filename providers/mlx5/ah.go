package mlx5

import (
	"math/rand/v2"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/wqe"
)

// The packed fields of an address vector.
const (
	rateShift        = 4
	priorityShift    = 1 // on Ethernet, where InfiniBand has the service level
	priorityMask     = 7
	flowLabelMask    = 1<<20 - 1
	sourceIndexShift = 20
	withGRH          = 1 << 30 // on InfiniBand; RoCE always has one, and reserves the bit
)

// RoCE v2 sends from the top quarter of the UDP ports.
const (
	sourcePortBits  = 14
	firstSourcePort = 0xc000
)

// deviceRates gives the device's code for each of the kernel's static rates. A
// rate that older devices lack takes the next higher one, and zero is no limit.
var deviceRates = [...]uint8{
	2: 7, 3: 8, 4: 9, 5: 10, 6: 11, 7: 12, 8: 13, 9: 14, 10: 15, // 2.5, 10, 30, 5, 20, 40, 60, 80, 120 Gb/s
	11: 11, 12: 13, 13: 15, 15: 9, 16: 15, 19: 9, 20: 13, // 14, 56, 112, 25, 100, 28, 50 Gb/s
}

// An addressHandle holds the address vector that each of its requests carries.
type addressHandle struct {
	kernel.AH
	vector wqe.Vector
}

func (a *addressHandle) Vector() *wqe.Vector { return &a.vector }

// CreateAH asks the kernel on InfiniBand too, where only its checks of the port
// and the path are needed.
func (d *device) CreateAH(pd driver.PD, path driver.Path, link driver.LinkLayer) (driver.AH, error) {
	var resp abi.Mlx5CreateAHResp
	made, err := d.Kernel.CreateAH(pd, path, kernel.Payload{Out: kernel.Bytes(&resp)})
	if err != nil {
		return nil, err
	}
	a := &addressHandle{AH: made}
	*a.vector.Fields() = addressVector(path, link, resp.DMAC)
	return a, nil
}

func addressVector(path driver.Path, link driver.LinkLayer, mac [6]byte) (v abi.Mlx5AV) {
	if int(path.StaticRate) < len(deviceRates) {
		v.StatRateSL = deviceRates[path.StaticRate] << rateShift
	}
	flow := path.FlowLabel & flowLabelMask
	route := uint32(path.SourceIndex)<<sourceIndexShift | flow
	if link == driver.LinkEthernet {
		v.StatRateSL |= path.SL & priorityMask << priorityShift
		v.RMAC = mac
		if path.SourceType == driver.GIDRoCEv2 {
			*v.UDPSport() = abi.ToBE16(sourcePort(flow))
		}
	} else {
		v.StatRateSL |= path.SL & slMask
		v.FlMlid, v.Rlid = path.PathBits&pathBitsMask, abi.ToBE16(path.LID)
		route |= withGRH
	}
	if path.Global {
		v.Tclass, v.HopLimit, v.GRHGIDFl, v.Rgid = path.TrafficClass, path.HopLimit, abi.ToBE32(route), path.GID
	}
	return v
}

// sourcePort folds a flow label into a UDP port, as the kernel does for connected
// QPs, because that is what switches hash to choose a route. Without a label the
// port is random, so that address handles spread over the routes.
func sourcePort(flowLabel uint32) uint16 {
	if flowLabel == 0 {
		return firstSourcePort | uint16(rand.Uint32()) //nolint:gosec // It need not be unpredictable.
	}
	return firstSourcePort | uint16(flowLabel^flowLabel>>sourcePortBits)
}
