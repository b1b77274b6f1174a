package kernel

import (
	"errors"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
)

// A Device does the verbs of [driver.Device] with no payload. A provider embeds
// it, adds CreateCQ and CreateQP, and overrides what its driver does differently.
type Device struct {
	Kernel      *Context
	Description driver.Info
}

// Opener turns a provider's start on a new device file into the function that
// [driver.NewProvider] takes. start sends GET_CONTEXT and queries the device.
// When it fails, it leaves nothing mapped.
func Opener(start func(*Context) (driver.Device, error)) func(driver.Node) (driver.Device, error) {
	return func(n driver.Node) (driver.Device, error) {
		context, err := Open(n)
		if err != nil {
			return nil, err
		}
		device, err := start(context)
		if err != nil {
			return nil, errors.Join(err, context.Close())
		}
		return device, nil
	}
}

func (d *Device) Info() driver.Info { return d.Description }

func (d *Device) AllocPD() (driver.PD, error) { return d.Kernel.AllocPD(Payload{}) }

func (d *Device) RegisterMR(s driver.MRSpec) (driver.MR, error) {
	return d.Kernel.RegisterMR(s, Payload{})
}

func (d *Device) AllocMW(pd driver.PD, t driver.MWType) (driver.MW, error) {
	return d.Kernel.AllocMW(pd, t, Payload{})
}

func (d *Device) CreateAH(pd driver.PD, path driver.Path, _ driver.LinkLayer) (driver.AH, error) {
	return d.Kernel.CreateAH(pd, path, Payload{})
}

// CreateSRQ fails, because only a provider can make the ring.
func (*Device) CreateSRQ(driver.SRQSpec) (driver.SRQ, error) { return nil, syscall.EOPNOTSUPP }

func (d *Device) Close() error { return d.Kernel.Close() }
