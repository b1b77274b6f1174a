package rdmanet

import (
	"sync"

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
	byName map[string]*device
}

func acquireDevice(name string) (*device, error) {
	devices.Lock()
	defer devices.Unlock()
	d := devices.byName[name]
	if d == nil {
		opened, err := uverbs.Open(name)
		if err != nil {
			return nil, err
		}
		d = &device{Device: opened}
		if devices.byName == nil {
			devices.byName = map[string]*device{}
		}
		devices.byName[name] = d
	}
	d.users++
	return d, nil
}

// forget keeps new connections off a device that was lost. Another may have
// come under its name while old connections are still open.
func (d *device) forget() {
	devices.Lock()
	defer devices.Unlock()
	d.unlist()
}

func (d *device) unlist() {
	if name := d.Info().Name; devices.byName[name] == d {
		delete(devices.byName, name)
	}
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
