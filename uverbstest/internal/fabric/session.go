package fabric

import (
	"slices"
	"syscall"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
)

// A session is an open device. It implements [driver.Device] and its extensions.
type session struct {
	f        *Fabric
	device   *Device
	nic      *nic
	origin   string
	async    asyncChannel
	channels []*completionChannel
	objects  map[*object]struct{}
	made     int
}

var (
	_ driver.Host            = (*Host)(nil)
	_ driver.Clock           = (*session)(nil)
	_ driver.XRCDevice       = (*session)(nil)
	_ driver.DMABufDevice    = (*session)(nil)
	_ driver.MemoryAllocator = (*session)(nil)
)

func (d *Device) open() *session {
	c := &session{f: d.f, device: d, nic: d.nic, origin: d.f.origin(), objects: map[*object]struct{}{}}
	c.async.f, c.async.changed.L = d.f, &d.f.mu
	d.sessions = append(d.sessions, c)
	return c
}

func (c *session) Info() driver.Info { return c.device.info }

// port returns a port of a device that is not lost.
func (n *nic) port(number uint8) (*Port, error) {
	switch {
	case n.lost:
		return nil, syscall.EIO
	case number < 1 || int(number) > len(n.device.ports):
		return nil, syscall.EINVAL
	}
	return n.device.ports[number-1], nil
}

func (c *session) QueryPort(number uint8) (driver.PortAttr, error) {
	defer c.f.lock().unlock()
	p, err := c.nic.port(number)
	if err != nil {
		return driver.PortAttr{}, err
	}
	return p.attr(), nil
}

func (c *session) QueryGIDs() (entries []driver.GIDEntry, _ error) {
	defer c.f.lock().unlock()
	if c.nic.lost {
		return nil, syscall.EIO
	}
	for _, p := range c.device.ports {
		entries = append(entries, p.entries()...)
	}
	return entries, nil
}

func (c *session) QueryPKeys(number uint8, count int) ([]uint16, error) {
	defer c.f.lock().unlock()
	p, err := c.nic.port(number)
	if err != nil {
		return nil, err
	}
	return slices.Clone(p.pkeys[:min(count, len(p.pkeys))]), nil
}

// A pd is a protection domain.
type pd struct {
	object
	handles map[*Port]int // how many AHs it has to each peer, on an EFA
}

func (c *session) AllocPD() (driver.PD, error) {
	defer c.f.lock().unlock()
	if err := c.admit(kindPD); err != nil {
		return nil, err
	}
	p := &pd{handles: map[*Port]int{}}
	c.adopt(&p.object, kindPD)
	return p, nil
}

// clockOffset is what a device's clock reads when the fabric starts. No two devices agree, as no two real ones do.
func (d *Device) clockOffset() time.Duration { return time.Duration(d.ports[0].lid) * time.Hour }

func (c *session) Ticks() (uint64, error) { return uint64(c.f.now() + c.device.clockOffset()), nil }

func (c *session) Time(ticks uint64) (time.Time, error) {
	return c.f.start.Round(0).Add(time.Duration(ticks) - c.device.clockOffset()), nil
}

func (c *session) Close() error {
	defer c.f.lock().unlock()
	c.device.sessions = slices.DeleteFunc(c.device.sessions, func(other *session) bool { return other == c })
	return nil
}
