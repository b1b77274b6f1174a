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
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// Provider returns the entry point that package uverbs uses.
func Provider() driver.Provider { return driver.NewProvider(kernel.Opener(open), explain) }

// onlyPort is the number of an adapter's one port.
const onlyPort = 1

type device struct {
	kernel.Device
	context abi.EFAAllocUcontextResp
	limits  abi.EFAExQueryDeviceResp
}

func open(k *kernel.Context) (driver.Device, error) {
	const (
		heeded = abi.EFAAllocUcontextCmdCompTXBatch | abi.EFAAllocUcontextCmdCompMinSQWR
		needed = abi.EFAUserCmdsSuppUdataQueryDevice | abi.EFAUserCmdsSuppUdataCreateAH
	)
	d := &device{Device: kernel.Device{Kernel: k}}
	context, err := k.GetContext(kernel.Payload{
		In: kernel.Bytes(&abi.EFAAllocUcontextCmd{CompMask: heeded}), Out: kernel.Bytes(&d.context),
	})
	if err != nil {
		return nil, err
	}
	if d.context.CmdsSuppUdataMask&needed != needed || d.context.SubCQsPerCQ == 0 {
		return nil, unsupported("the efa driver does not tell the device's limits and address handles")
	}
	attr, err := k.QueryDevice(kernel.Payload{Out: kernel.Bytes(&d.limits)})
	if err != nil {
		return nil, err
	}
	port, err := d.QueryPort(onlyPort)
	if err != nil {
		return nil, err
	}
	d.Description = kernel.Describe(context, &attr)
	d.narrow(&d.Description, port.MaxMessageSize)
	return d, nil
}

// narrow lowers what the kernel reports to what a 64-byte descriptor and its ring can hold.
func (d *device) narrow(info *driver.Info, mtu int) {
	info.MaxRecvDepth = int(d.maxRecvBuffers())
	info.MaxQPDepth = min(info.MaxQPDepth, int(d.maxSendDepth()))
	info.MaxCQDepth = int(floorPowerOfTwo(uint32(info.MaxCQDepth)))
	info.MaxSGE = min(info.MaxSGE, abi.EFATXDescNumBufs)
	info.MaxReadSGE = min(info.MaxReadSGE, abi.EFATXDescNumRDMABufs)
	info.MaxWriteSGE = info.MaxReadSGE // The device has one limit for reads and writes.
	if !d.has(abi.EFAQueryDeviceCapsRDMARead) {
		info.MaxReadSGE = 0
	}
	info.MaxInline = min(int(d.context.InlineBufSize), abi.EFATXDescInlineMaxSize)
	info.MaxSendSize, info.MaxQPNumber = mtu, math.MaxUint16
	info.MaxRDMASize = int(min(d.limits.MaxRDMASize, math.MaxInt32))
	info.RefusesPostsInError = true // libefa refuses them, so no program has shown what a device does with them.
	info.PinnedRings = false        // The kernel allocates them.
	info.Features = driver.FeatureUD | driver.FeatureSRD | driver.FeatureImmediate
	if d.Kernel.CanRegisterDMABuf() {
		info.Features |= driver.FeatureDMABuf
	}
	for capability, feature := range map[uint32]driver.Features{
		abi.EFAQueryDeviceCapsRDMARead:             driver.FeatureRead,
		abi.EFAQueryDeviceCapsRDMAWrite:            driver.FeatureWrite,
		abi.EFAQueryDeviceCapsUnsolicitedWriteRecv: driver.FeatureUnsolicitedWrites,
		abi.EFAQueryDeviceCapsCQNotifications:      driver.FeatureCQEvents,
	} {
		if d.has(capability) {
			info.Features |= feature
		}
	}
}

func (d *device) has(capability uint32) bool { return d.limits.DeviceCaps&capability != 0 }

func (d *device) maxSendDepth() uint32 {
	return floorPowerOfTwo(min(d.limits.MaxSQWR, d.context.MaxLLQSize/sendDescriptorSize, maxDepth))
}

func (d *device) maxRecvBuffers() uint32 { return floorPowerOfTwo(min(d.limits.MaxRQWR, maxDepth)) }

func (d *device) AllocPD() (driver.PD, error) {
	return d.Kernel.AllocPD(kernel.Payload{Out: kernel.Bytes(&abi.EFAAllocPDResp{})})
}

type addressHandle struct {
	kernel.AH
	number uint16
}

// Number implements [llq.Destination].
func (a *addressHandle) Number() uint16 { return a.number }

// Sent compares the number by which a receive's completion names the host that sent it.
func (a *addressHandle) Sent(c driver.Completion) bool { return c.SourceLID == a.number }

func (d *device) CreateAH(pd driver.PD, path driver.Path, _ driver.LinkLayer) (driver.AH, error) {
	if !path.Global {
		return nil, invalid("an EFA finds its peer by GID, and the path has none")
	}
	var resp abi.EFACreateAHResp
	made, err := d.Kernel.CreateAH(pd, path, kernel.Payload{Out: kernel.Bytes(&resp)})
	if errors.Is(err, syscall.EINVAL) {
		return nil, fmt.Errorf("the adapter knows no EFA with that GID; the peer must be in the same availability "+
			"zone: %w (%w)",
			driver.ErrInvalid, err)
	} else if err != nil {
		return nil, err
	}
	return &addressHandle{AH: made, number: resp.EFAAddressHandle}, nil
}

func unsupported(why string) error { return fmt.Errorf("%s: %w", why, errors.ErrUnsupported) }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), driver.ErrInvalid)
}

func ceilPowerOfTwo(n uint32) uint32 { return 1 << bits.Len32(max(n, 1)-1) }

func floorPowerOfTwo(n uint32) uint32 { return uint32(uint64(1) << bits.Len32(n) >> 1) }
