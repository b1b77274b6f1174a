package fabric

import (
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
)

// A domain is an XRC domain, which several handles may share.
type domain struct {
	file    fileID
	handles int
}

// An xrcd implements [driver.XRCD].
type xrcd struct {
	object
	domain *domain
}

func (c *session) OpenXRCD(fd uintptr) (driver.XRCD, error) {
	defer c.f.lock().unlock()
	if err := c.admit(kindXRCD); err != nil {
		return nil, err
	}
	d := new(domain)
	if fd != driver.NoFile {
		var err error
		if d.file, err = identify(fd); err != nil {
			return nil, err
		}
		if shared := c.nic.domains[d.file]; shared != nil {
			d = shared
		}
		c.nic.domains[d.file] = d
	}
	d.handles++
	x := &xrcd{domain: d}
	c.adopt(&x.object, kindXRCD)
	return x, nil
}

func (x *xrcd) Destroy() error {
	defer x.ctx.f.lock().unlock()
	if x.domain.handles--; x.domain.handles == 0 {
		delete(x.ctx.nic.domains, x.domain.file)
	}
	x.release()
	return nil
}

func (c *session) OpenQP(x driver.XRCD, number uint32, cookie driver.Cookie) (driver.QP, error) {
	defer c.f.lock().unlock()
	if err := c.admit(kindQP); err != nil {
		return nil, err
	}
	q := c.nic.qps[number]
	if q == nil || q.domain != x.(*xrcd).domain {
		return nil, syscall.EINVAL
	}
	return c.newHandle(q, cookie), nil
}
