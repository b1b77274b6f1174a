package uverbs

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
)

// An XRCDomain lets one connection per host reach the SRQs of all that host's
// processes, in place of one connection per process.
type XRCDomain struct {
	object object
	handle driver.XRCD
	opener driver.XRCDevice
}

// OpenXRCDomain opens the domain that all processes with the same file share, and creates it if need be. Only
// the file's identity matters. With nil, the domain is private. It replaces ibv_open_xrcd.
func (d *Device) OpenXRCDomain(shared *os.File) (*XRCDomain, error) {
	return produce(d, "open XRC domain", func() (x *XRCDomain, err error) {
		x = new(XRCDomain)
		if x.opener, err = extension[driver.XRCDevice](d, FeatureXRC); err != nil {
			return nil, err
		}
		if shared == nil {
			x.handle, err = x.opener.OpenXRCD(driver.NoFile)
		} else {
			x.handle, err = withDescriptor(shared, x.opener.OpenXRCD)
		}
		if err != nil {
			return nil, err
		}
		x.object = d.newObject(x, rankXRCDomain)
		x.object.adopt()
		return x, nil
	})
}

// CreateQP creates the receiving end of a connection, to be connected with an
// XRCSend QP. It has no queues, so cfg takes no CQ, and its Type is ignored.
func (x *XRCDomain) CreateQP(cfg QPConfig) (*QP, error) {
	cfg.Type = XRCRecv
	return x.object.dev.createQP(cfg, nil, x)
}

// OpenQP shares an XRCRecv QP that another process made in this domain. The QP lives until all have closed it.
// It replaces ibv_open_qp.
func (x *XRCDomain) OpenQP(number uint32) (*QP, error) {
	d := x.object.dev
	return produce(d, "open XRC QP", func() (*QP, error) {
		cfg := QPConfig{Type: XRCRecv}
		port, err := d.settle(&cfg)
		if err != nil {
			return nil, err
		}
		qp := d.newQP(cfg, nil)
		handle, err := x.opener.OpenQP(x.handle, number, qp.object.cookie)
		if errors.Is(err, syscall.EINVAL) {
			return nil, explainf(ErrInvalid, err, "the domain has no QP %d", number)
		} else if err != nil {
			return nil, err
		}
		qp.handle = handle
		qp.number.Store(number)
		qp.sender.init(qp, port)
		qp.receiver.init(qp, nil, nil, 0, 0)
		qp.currentState()
		qp.object.adopt(&x.object)
		return qp, nil
	}, &x.object)
}

// String names the domain.
func (x *XRCDomain) String() string {
	return fmt.Sprintf("%s XRC domain #%d", x.object.dev, x.object.cookie)
}

// Close lets go of the domain, once its QPs and SRQs in this process are closed.
func (x *XRCDomain) Close() error { return x.object.close() }

func (x *XRCDomain) destroy() error { return destroyed(x.handle.Destroy()) }
