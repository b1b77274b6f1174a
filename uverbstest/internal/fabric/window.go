package fabric

import "github.com/goverbs/goverbs/internal/driver"

// An mw implements [driver.MW].
type mw struct {
	object
	key uint32 // the first
}

func (c *session) AllocMW(p driver.PD, kind driver.MWType) (driver.MW, error) {
	defer c.f.lock().unlock()
	if err := c.admit(kindMW); err != nil {
		return nil, err
	}
	w := &mw{key: c.nic.freshKey()}
	c.nic.regions[w.key>>tagBits] = &region{key: w.key, pd: p.(*pd), window: kind}
	c.adopt(&w.object, kindMW)
	return w, nil
}

func (w *mw) RKey() uint32 { return w.key }

func (w *mw) Destroy() error {
	defer w.ctx.f.lock().unlock()
	delete(w.ctx.nic.regions, w.key>>tagBits)
	w.release()
	return nil
}

func (q *qp) bind(spec *driver.BindSpec) driver.Status {
	w := q.nic.regions[spec.OldKey>>tagBits]
	if w == nil || w.window != spec.Type || w.pd != q.pd || w.binder != nil {
		return driver.StatusBind
	}
	bound := region{key: spec.NewKey, pd: w.pd, window: w.window}
	if spec.Len > 0 {
		if bound.parent = q.nic.region(q.pd, spec.LocalKey); bound.parent == nil || bound.parent.window != 0 {
			return driver.StatusBind
		}
		if bound.memory = bound.parent.slice(spec.Addr, spec.Len, driver.AccessBind); bound.memory == nil {
			return driver.StatusBind
		}
		if bound.access = spec.Access; spec.Access&driver.AccessZeroBased == 0 {
			bound.addr = spec.Addr
		}
	}
	if w.window == driver.MWType2 {
		bound.binder = q
	}
	*w = bound
	return driver.StatusSuccess
}

// invalidate reports whether the key was that of a window of type 2 that the QP may revoke.
func (q *qp) invalidate(key uint32) bool {
	w := q.nic.region(q.pd, key)
	if w == nil || w.window != driver.MWType2 || w.binder != nil && w.binder != q {
		return false
	}
	*w = region{key: w.key, pd: w.pd, window: w.window}
	return true
}

// reach returns the memory that a peer's request names, or nil if the peer may not have it.
func (q *qp) reach(p *pd, at driver.Target, length uint32, right driver.Access) []byte {
	r := q.nic.region(p, at.Key)
	if r == nil || r.parent != nil && r.parent.memory == nil || r.binder != nil && r.binder != q {
		return nil
	}
	return r.slice(at.Addr, uint64(length), right)
}
