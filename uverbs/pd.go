package uverbs

import (
	"fmt"

	"github.com/goverbs/goverbs/internal/driver"
)

// A PD is a protection domain. A QP, and a peer through it, can reach only the
// memory that is registered in the QP's own PD.
type PD struct {
	object object
	handle driver.PD
}

// AllocPD creates a protection domain. It replaces ibv_alloc_pd.
func (d *Device) AllocPD() (*PD, error) {
	return produce(d, "allocate PD", func() (*PD, error) {
		handle, err := d.provider.AllocPD()
		if err != nil {
			return nil, d.explainCreate(err, rankPD)
		}
		pd := &PD{handle: handle}
		pd.object = d.newObject(pd, rankPD)
		pd.object.adopt()
		return pd, nil
	})
}

// Device returns the device of the domain.
func (pd *PD) Device() *Device { return pd.object.dev }

// String names the domain.
func (pd *PD) String() string { return fmt.Sprintf("%s PD #%d", pd.object.dev, pd.object.cookie) }

// Close destroys the domain, once all that was made from it is closed. It replaces ibv_dealloc_pd.
func (pd *PD) Close() error { return pd.object.close() }

func (pd *PD) destroy() error { return destroyed(pd.handle.Destroy()) }
