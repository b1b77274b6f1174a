package logic

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/uverbs"
)

// A shim changes what a host of the fabric answers, for conditions that only a real machine has.
type shim struct {
	driver.Host
	hidden []netip.Addr // in another network namespace
	quotas []driver.Quota
	wrap   func(name string, d driver.Device) driver.Device
}

func shimOf(h uverbs.Host) *shim  { return &shim{Host: driver.HostRef(h).Host()} }
func (s *shim) host() uverbs.Host { return uverbs.Host(driver.RefTo(s)) }

func (s *shim) Quotas(driver.Node) []driver.Quota { return s.quotas }

func (s *shim) Interfaces() ([]driver.Interface, error) {
	list, err := s.Host.Interfaces()
	for i := range list {
		before := len(list[i].Addrs)
		list[i].Addrs = slices.DeleteFunc(list[i].Addrs, func(a netip.Addr) bool {
			return slices.Contains(s.hidden, a)
		})
		if len(list[i].Addrs) < before {
			list[i].MAC = nil
		}
	}
	return list, err
}

func (s *shim) Open(n driver.Node) (driver.Device, error) {
	d, err := s.Host.Open(n)
	if err == nil && s.wrap != nil {
		d = s.wrap(n.Name, d)
	}
	return d, err
}

// A failing is a device on which making any object fails with one errno.
type failing struct {
	driver.Device
	errno syscall.Errno
}

func (f failing) AllocPD() (driver.PD, error)               { return nil, f.errno }
func (f failing) CreateCQ(driver.CQSpec) (driver.CQ, error) { return nil, f.errno }

// A withoutRoCE is an Ethernet function that has raw packet QPs alone.
type withoutRoCE struct{ driver.Device }

func (withoutRoCE) QueryGIDs() ([]driver.GIDEntry, error) { return nil, nil }

func (d withoutRoCE) QueryPort(port uint8) (driver.PortAttr, error) {
	attr, err := d.Device.QueryPort(port)
	attr.GIDTableSize = 0
	return attr, err
}

// A relaxedOnly has firmware that makes no key with strict ordering.
type relaxedOnly struct{ driver.Device }

func (d relaxedOnly) RegisterMR(spec driver.MRSpec) (driver.MR, error) {
	if spec.Access&driver.AccessRelaxedOrdering == 0 {
		return nil, syscall.EOPNOTSUPP
	}
	return d.Device.RegisterMR(spec)
}

// A sandboxed gets no completion channel, and counts the attempts.
type sandboxed struct {
	driver.Device
	attempts *int
}

func (d sandboxed) OpenCompletionChannel() (driver.CompletionChannel, error) {
	*d.attempts++
	return nil, errors.ErrUnsupported
}

// An ancient is a device under a kernel that has no query of the GID table.
type ancient struct{ driver.Device }

func (ancient) QueryGIDs() ([]driver.GIDEntry, error) { return nil, syscall.EPROTONOSUPPORT }

// wrapped returns the host with each of its devices wrapped.
func wrapped(h uverbs.Host, wrap func(driver.Device) driver.Device) uverbs.Host {
	s := shimOf(h)
	s.wrap = func(_ string, d driver.Device) driver.Device { return wrap(d) }
	return s.host()
}
