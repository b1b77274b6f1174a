// Package rxe is the provider for Soft-RoCE, the kernel's software RDMA device.
// Package uverbs selects it; programs have no need to import it.
//
// Queues are rings that the kernel shares. Receives and polling make no system
// call, and a batch of sends makes one, as its doorbell.
package rxe

import (
	"errors"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// Provider returns the provider, for package uverbs.
func Provider() driver.Provider { return driver.NewProvider(open, nil) }

type device struct {
	kernel   *kernel.Context
	info     driver.Info
	bindings bindings
}

const (
	// always is what every supported kernel has and does not report.
	always = driver.FeatureRC | driver.FeatureUC | driver.FeatureUD | driver.FeatureRead | driver.FeatureWrite |
		driver.FeatureUnsignaled | driver.FeatureFence | driver.FeatureSolicited | driver.FeatureCQEvents | driver.FeatureCQResize

	// ifReported is what this provider does where the kernel reports it.
	ifReported = driver.FeatureAtomics | driver.FeatureAtomicWrite | driver.FeatureFlush | driver.FeatureSRQ |
		driver.FeatureSRQResize | driver.FeatureWindows | driver.FeatureOnDemand | driver.FeatureMulticast
)

func open(k *kernel.Context) (driver.Device, error) {
	context, err := k.GetContext(kernel.Payload{})
	if err != nil {
		return nil, err
	}
	attr, err := k.QueryDevice(kernel.Payload{})
	if err != nil {
		return nil, err
	}
	features := always | driver.Reported(&attr)&ifReported
	// No flag tells of re-registration. A kernel that has the command
	// complains of the handle instead.
	if _, err := k.ReregisterMR(kernel.NoHandle, kernel.ChangeAccess, kernel.MRSpec{}); !errors.Is(err, syscall.EOPNOTSUPP) {
		features |= driver.FeatureReregister
	}
	return &device{kernel: k, bindings: bindings{windows: map[windowIndex][]binding{}}, info: driver.Info{
		Context: context, Attr: attr, Features: features,
		MaxInline:          int(attr.Base.MaxSGE) * sgeSize, // inline data takes the place of the list
		NoLastReceiveEvent: true,                            // Linux 6.1 never raises it
		UnpinnedRings:      true,
	}}, nil
}

func (d *device) Info() driver.Info { return d.info }

func (*device) Release() {}

func (d *device) AllocPD() (driver.PD, error) {
	handle, err := d.kernel.AllocPD(kernel.Payload{})
	return driver.PD{Handle: handle}, err
}

func (d *device) AllocMW(pd driver.PD, kind kernel.MWType) (kernel.MW, error) {
	mw, err := d.kernel.AllocMW(pd.Handle, kind, kernel.Payload{})
	if err == nil && kind == kernel.MWType2 {
		d.bindings.open(mw.RKey)
	}
	return mw, err
}

// An ah is known to requests by its number, not its handle.
type ah struct {
	handle kernel.Handle
	number uint32
}

func (a *ah) Handle() kernel.Handle { return a.handle }

func (d *device) CreateAH(pd driver.PD, path kernel.Path, _ kernel.LinkLayer) (driver.AH, error) {
	var resp abi.RxeCreateAHResp
	handle, err := d.kernel.CreateAH(pd.Handle, path, kernel.Payload{Out: kernel.Bytes(&resp)})
	if err != nil {
		return nil, err
	}
	return &ah{handle, resp.AHNum}, nil
}
