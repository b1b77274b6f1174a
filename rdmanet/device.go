package rdmanet

import (
	"slices"
	"sync"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/uverbs"
)

// device is an open device that all connections through it share. It closes
// with the last of them, since an open device cannot be removed.
type device struct {
	*uverbs.Device
	users int // guarded by devices
}

var devices struct {
	sync.Mutex
	open []*device
}

// A routed is an [rdmacm.Conn] or an [rdmacm.Request].
type routed interface {
	Route() rdmacm.Route
	Uses(*uverbs.Device) bool
}

func acquireDevice(host uverbs.Host, r routed) (*device, error) {
	devices.Lock()
	defer devices.Unlock()
	i := slices.IndexFunc(devices.open, func(d *device) bool { return r.Uses(d.Device) })
	if i < 0 {
		opened, err := host.Open(r.Route().Device)
		if err != nil {
			return nil, err
		}
		i, devices.open = len(devices.open), append(devices.open, &device{Device: opened})
	}
	devices.open[i].users++
	return devices.open[i], nil
}

// forget keeps new connections off a device that was lost. It may come back
// while old connections are still open.
func (d *device) forget() {
	devices.Lock()
	defer devices.Unlock()
	d.unlist()
}

func (d *device) unlist() {
	devices.open = slices.DeleteFunc(devices.open, func(other *device) bool { return other == d })
}

func (d *device) release() error {
	devices.Lock()
	d.users--
	last := d.users == 0
	if last {
		d.unlist()
	}
	devices.Unlock()
	if last {
		return d.Close()
	}
	return nil
}
