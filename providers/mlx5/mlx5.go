// Package mlx5 is the provider for NVIDIA ConnectX-4 and later adapters, on
// InfiniBand and RoCE. Package uverbs picks it for every device of the kernel's
// mlx5_ib driver, so programs have no need to import it.
//
// It posts, polls and arms without a system call. Opening a device reads two
// environment variables, which mean what they mean to libmlx5:
//
//	MLX5_SHUT_UP_BF=1   ring plain doorbells, never BlueFlame
//	MLX5_CQE_SIZE=128   use 128-byte completion entries, not 64-byte ones
package mlx5

import (
	"errors"
	"fmt"
	"os"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// Provider returns the provider, for package uverbs.
func Provider() driver.Provider { return driver.NewProvider(kernel.Opener(open), nil) }

// A device is an open adapter.
type device struct {
	clock

	kernel.Device
	context abi.Mlx5AllocUcontextResp
	cqeSize uint32

	uars    uarPool
	records recordPool
	indexes indexPool
}

var (
	_ driver.Clock           = (*device)(nil)
	_ driver.MemoryAllocator = (*device)(nil)
)

func open(k *kernel.Context) (driver.Device, error) {
	d := &device{Device: kernel.Device{Kernel: k}}
	var err error
	if d.cqeSize, err = cqeSizeFromEnvironment(); err != nil {
		return nil, err
	}
	context, err := d.getContext()
	if err != nil {
		return nil, err
	}
	if err := d.query(context); err != nil {
		return nil, err
	}
	if err := d.uars.open(k, &d.context, blueFlameWanted()); err != nil {
		return nil, err
	}
	d.records.stride = max(int(d.context.CacheLineSize), blockSize)
	d.openClock(k, &d.context)
	return d, nil
}

func cqeSizeFromEnvironment() (uint32, error) {
	switch size := os.Getenv("MLX5_CQE_SIZE"); size {
	case "", "64":
		return cqeSize, nil
	case "128":
		return 2 * cqeSize, nil
	default:
		return 0, fmt.Errorf("MLX5_CQE_SIZE is %q, and must be 64 or 128", size)
	}
}

func blueFlameWanted() bool {
	off := os.Getenv("MLX5_SHUT_UP_BF")
	return off == "" || off == "0"
}

func (d *device) getContext() (kernel.ContextInfo, error) {
	request := abi.Mlx5AllocUcontextReqV2{
		TotalNumBFRegs:      ownRegisters + sharedRegisters,
		NumLowLatencyBFRegs: ownRegisters,
		MaxCQEVersion:       abi.Mlx5CQEVersionV1,
		LibCaps:             abi.Mlx5LibCap4kUAR | abi.Mlx5LibCapDynUAR,
	}
	context, err := d.Kernel.GetContext(kernel.Payload{In: kernel.Bytes(&request), Out: kernel.Bytes(&d.context)})
	switch {
	case err != nil:
	case d.context.TotBFRegs != 0:
		err = fmt.Errorf("this kernel's mlx5_ib cannot allocate doorbell pages on demand: %w", errors.ErrUnsupported)
	case d.context.CQEVersion > abi.Mlx5CQEVersionV1:
		err = fmt.Errorf("completion entries of version %d: %w", d.context.CQEVersion, errors.ErrUnsupported)
	}
	return context, err
}

func (d *device) query(context kernel.ContextInfo) error {
	var extra abi.Mlx5QueryDeviceResp
	attr, err := d.Kernel.QueryDevice(kernel.Payload{Out: kernel.Bytes(&extra)})
	if err != nil {
		return err
	}
	d.Description = kernel.Describe(context, &attr)
	d.Description.Features = d.features(&attr)
	d.Description.MaxInline = d.limits().maxInline()
	if d.Description.Features&driver.FeatureRawPacket == 0 {
		return nil
	}
	if d.context.EthMinInline != abi.Mlx5UserInlineModeNone {
		d.Description.MinRawHeader = linkHeaderSize
	}
	if extra.TSOCaps.SupportedQpts&(1<<abi.QPTypeRawPacket) != 0 && extra.TSOCaps.MaxTSO > 0 {
		d.Description.Features |= driver.FeatureTSO
		d.Description.MaxTSO = int(extra.TSOCaps.MaxTSO)
	}
	return nil
}

func (d *device) features(attr *kernel.DeviceAttr) driver.Features {
	const (
		// The kernel does not announce DC or CQ resize. Where
		// one is missing, the command that needs it says so.
		always = driver.FeatureRC | driver.FeatureUC | driver.FeatureUD | driver.FeatureDC |
			driver.FeatureRead | driver.FeatureWrite |
			driver.FeatureUnsignaled | driver.FeatureFence | driver.FeatureSolicited | driver.FeatureImmediate |
			driver.FeatureCQEvents | driver.FeatureCQResize | driver.FeatureReregister | driver.FeatureScatterToCQE
		never = driver.FeatureSRQResize | driver.FeatureAtomicWrite | driver.FeatureFlush
	)
	features := d.Description.Features&^never | always
	if d.Kernel.CanRegisterDMABuf() {
		features |= driver.FeatureDMABuf
	}
	if attr.ODPCaps.PerTransportCaps.RCODPCaps == 0 { // it pages for dma-bufs alone
		features &^= driver.FeatureOnDemand
	}
	if d.ethernet() && d.indexed() {
		return features | driver.FeatureRawPacket
	}
	return features &^ (driver.FeatureChecksum | driver.FeatureFlowSteering)
}

// ethernet reports the link layer, which all ports of a device share.
func (d *device) ethernet() bool { return d.context.EthMinInline != abi.Mlx5UserInlineModeNa }

// indexed reports whether completions carry an index of our choosing. Those of
// version 0 carry only the numbers that the device chose.
func (d *device) indexed() bool { return d.context.CQEVersion == abi.Mlx5CQEVersionV1 }

func (d *device) AllocPD() (driver.PD, error) {
	return d.Kernel.AllocPD(kernel.Payload{Out: kernel.Bytes(&abi.Mlx5AllocPDResp{})})
}

func (d *device) Close() error {
	d.releaseClock()
	d.uars.release()
	d.records.release()
	return d.Device.Close()
}
