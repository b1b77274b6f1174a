// Package efa is the provider for Amazon's Elastic Fabric Adapter. Programs do not import it:
// package uverbs selects it for every device that Linux's efa driver serves.
//
// EFA has two transports, both addressed per request. UD is the usual unreliable datagram. SRD
// is reliable, may deliver and complete requests in any order, and carries RDMA reads and
// writes on the adapters that have them. There are no connections, atomics or shared receive
// queues, and every request is signalled.
//
// Send descriptors are staged in ordinary memory and copied, at the commit, into a
// write-combined ring on the device. Receive and completion rings are in host memory.
//
// The provider is tested on a software model under the real kernel driver, and against libefa.
// No physical EFA has run it.
package efa

import (
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// Provider returns the entry point that package uverbs uses.
func Provider() driver.Provider { return driver.NewProvider(open, explain) }

// onlyPort is the number of an adapter's one port.
const onlyPort = 1

type device struct {
	kernel  *kernel.Context
	info    driver.Info
	context abi.EFAAllocUcontextResp
	limits  abi.EFAExQueryDeviceResp
}

func open(k *kernel.Context) (driver.Device, error) {
	const (
		heeded = abi.EFAAllocUcontextCmdCompTXBatch | abi.EFAAllocUcontextCmdCompMinSQWR
		needed = abi.EFAUserCmdsSuppUdataQueryDevice | abi.EFAUserCmdsSuppUdataCreateAH
	)
	d := &device{kernel: k}
	var err error
	d.info.Context, err = k.GetContext(kernel.Payload{
		In: kernel.Bytes(&abi.EFAAllocUcontextCmd{CompMask: heeded}), Out: kernel.Bytes(&d.context),
	})
	if err != nil {
		return nil, err
	}
	if d.context.CmdsSuppUdataMask&needed != needed || d.context.SubCQsPerCQ == 0 {
		return nil, unsupported("the efa driver does not tell the device's limits and address handles")
	}
	if d.info.Attr, err = k.QueryDevice(kernel.Payload{Out: kernel.Bytes(&d.limits)}); err != nil {
		return nil, err
	}
	port, err := k.QueryPort(onlyPort)
	if err != nil {
		return nil, err
	}
	d.describe(int(port.LegacyResp.MaxMsgSz))
	return d, nil
}

// describe narrows what the kernel reports to what a 64-byte descriptor and its ring can hold.
func (d *device) describe(mtu int) {
	base := &d.info.Attr.Base
	base.MaxQPWR = min(base.MaxQPWR, d.maxSendDepth())
	base.MaxCQE = floorPowerOfTwo(base.MaxCQE)
	base.MaxSGE = min(base.MaxSGE, abi.EFATXDescNumBufs)
	base.MaxSGERd = min(base.MaxSGERd, abi.EFATXDescNumRDMABufs)

	d.info.MaxInline = min(int(d.context.InlineBufSize), abi.EFATXDescInlineMaxSize)
	d.info.MaxSendSize, d.info.MaxQPNumber = mtu, math.MaxUint16
	d.info.MaxRDMASize = int(min(d.limits.MaxRDMASize, math.MaxInt32))
	d.info.UnpinnedRings = true // The kernel allocates them.
	d.info.MaxWriteSGE = int(base.MaxSGERd)
	d.info.Features = driver.FeatureUD | driver.FeatureSRD | driver.FeatureDMABuf
	for capability, feature := range map[uint32]driver.Features{
		abi.EFAQueryDeviceCapsRDMARead:        driver.FeatureRead,
		abi.EFAQueryDeviceCapsRDMAWrite:       driver.FeatureWrite,
		abi.EFAQueryDeviceCapsCQNotifications: driver.FeatureCQEvents,
	} {
		if d.has(capability) {
			d.info.Features |= feature
		}
	}
	if !d.has(abi.EFAQueryDeviceCapsRDMARead) { // The device has one limit for reads and writes.
		base.MaxSGERd = 0
	}
}

func (d *device) has(capability uint32) bool { return d.limits.DeviceCaps&capability != 0 }

func (d *device) maxSendDepth() uint32 {
	return floorPowerOfTwo(min(d.limits.MaxSQWR, d.context.MaxLLQSize/sendDescriptorSize, maxDepth))
}

func (d *device) Info() driver.Info { return d.info }

func (d *device) AllocPD() (driver.PD, error) {
	var resp abi.EFAAllocPDResp
	handle, err := d.kernel.AllocPD(kernel.Payload{Out: kernel.Bytes(&resp)})
	return driver.PD{Handle: handle, Number: uint32(resp.PDN)}, err
}

type addressHandle struct {
	handle kernel.Handle
	number uint16
}

func (a *addressHandle) Handle() kernel.Handle { return a.handle }

// Number is how a receive's completion names the host that sent it.
func (a *addressHandle) Number() uint16 { return a.number }

func (d *device) CreateAH(pd driver.PD, path kernel.Path, _ kernel.LinkLayer) (driver.AH, error) {
	if !path.Global {
		return nil, invalid("an EFA finds its peer by GID, and the path has none")
	}
	var resp abi.EFACreateAHResp
	handle, err := d.kernel.CreateAH(pd.Handle, path, kernel.Payload{Out: kernel.Bytes(&resp)})
	if err != nil {
		return nil, err
	}
	return &addressHandle{handle: handle, number: resp.EFAAddressHandle}, nil
}

func (*device) CreateSRQ(driver.SRQSpec) (driver.SRQ, error) {
	return nil, unsupported("EFA has no shared receive queues")
}

func (*device) AllocMW(driver.PD, kernel.MWType) (kernel.MW, error) {
	return kernel.MW{}, unsupported("EFA has no memory windows")
}

func (*device) Release() {}

func unsupported(why string) error { return fmt.Errorf("%s: %w", why, errors.ErrUnsupported) }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), driver.ErrInvalid)
}

func ceilPowerOfTwo(n uint32) uint32 { return 1 << bits.Len32(max(n, 1)-1) }

func floorPowerOfTwo(n uint32) uint32 { return uint32(uint64(1) << bits.Len32(n) >> 1) }
