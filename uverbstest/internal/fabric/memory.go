package fabric

import (
	"os"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/uverbstest/internal/dma"
)

// A key is an index into the device's table, and a tag in its low byte.
const (
	tagBits = 8
	tagMask = 1<<tagBits - 1
)

// A region is what a key opens: an MR between two changes, or a window.
type region struct {
	key    uint32
	pd     *pd
	addr   uint64
	memory []byte // nil once it has ended, and for a window that is not bound
	access driver.Access

	window driver.MWType // zero for an MR
	parent *region       // the MR of a window
	binder *qp           // of a window of type 2
}

// slice returns a range of the region, or nil if the region lacks the range or the rights.
func (r *region) slice(addr, length uint64, rights driver.Access) []byte {
	offset, size := addr-r.addr, uint64(len(r.memory))
	if r.access&rights != rights || addr < r.addr || offset > size || length > size-offset {
		return nil
	}
	return r.memory[offset : offset+length]
}

// region returns what a key opens in a protection domain, or nil.
func (n *nic) region(p *pd, key uint32) *region {
	if r := n.regions[key>>tagBits]; r != nil && r.key == key && r.pd == p {
		return r
	}
	return nil
}

// gather appends the memory of a request's own buffers to list, and reports whether all are registered as they must be.
func (n *nic) gather(list dma.List, p *pd, sges []driver.SGE, rights driver.Access) (dma.List, bool) {
	for _, sge := range sges {
		r := n.region(p, sge.Key)
		if r == nil || r.window != 0 {
			return list, false
		}
		b := r.slice(sge.Addr, uint64(sge.Len), rights)
		if b == nil {
			return list, false
		}
		list = append(list, b)
	}
	return list, true
}

// claim shows the race detector that the device holds the buffers of a request.
func (n *nic) claim(p *pd, sges []driver.SGE, fills bool) *dma.Claim {
	if !dma.Watched {
		return nil
	}
	f := n.device.f
	buffers, _ := n.gather(f.source[:0], p, sges, 0)
	f.source = buffers
	defer clear(buffers)
	return f.dma.Claim(buffers, fills)
}

func (n *nic) freshKey() uint32 {
	const indices = 1 << (32 - tagBits)
	for n.regions[n.nextIndex] != nil || n.nextIndex == 0 {
		n.nextIndex = (n.nextIndex + 1) % indices
	}
	index := n.nextIndex
	n.nextIndex = (index + 1) % indices
	return index<<tagBits | index*0x9d&tagMask
}

// keyForMR prefers the key that was freed last. A ConnectX gives out the very same, and an EFA changes its tag.
func (n *nic) keyForMR() uint32 {
	for len(n.freedKeys) > 0 {
		last := len(n.freedKeys) - 1
		key := n.freedKeys[last]
		n.freedKeys = n.freedKeys[:last]
		if n.device.model == EFA {
			key = key&^tagMask | (key+1)&tagMask
		}
		if n.regions[key>>tagBits] == nil {
			return key
		}
	}
	return n.freshKey()
}

// An mr implements [driver.MR].
type mr struct {
	object
	region *region
	pinned uint64
}

func (c *session) RegisterMR(spec driver.MRSpec) (driver.MR, error) {
	defer c.f.lock().unlock()
	if spec.Memory == nil {
		return c.register(spec, dma.At(uintptr(spec.Start), int(spec.Length)), pagesOf(spec))
	}
	return c.register(spec, spec.Memory, pagesOf(spec))
}

// pagesOf returns the size of the pages that a registration touches.
func pagesOf(spec driver.MRSpec) uint64 {
	page := uint64(os.Getpagesize())
	return (spec.Start%page + spec.Length + page - 1) / page * page
}

func (c *session) register(spec driver.MRSpec, memory []byte, pinned uint64) (driver.MR, error) {
	if err := c.admit(kindMR); err != nil {
		return nil, err
	}
	m := new(mr)
	if err := m.pin(c, spec, pinned); err != nil {
		return nil, err
	}
	c.adopt(&m.object, kindMR)
	m.become(c.nic.keyForMR(), spec, memory)
	return m, nil
}

// pin changes what the MR counts toward the memlock limit.
func (m *mr) pin(c *session, spec driver.MRSpec, pinned uint64) error {
	h := c.device.host
	switch {
	case spec.Length > c.device.info.MaxMRSize:
		return syscall.EINVAL
	case pinned <= m.pinned || h.memlock < 0:
	case h.memlock == 0:
		return syscall.EPERM
	case h.pinned()-m.pinned+pinned > uint64(h.memlock):
		return syscall.ENOMEM
	}
	c.nic.pinned += pinned - m.pinned
	m.pinned = pinned
	return nil
}

func (m *mr) become(key uint32, spec driver.MRSpec, memory []byte) {
	m.region = &region{key: key, pd: spec.PD.(*pd), addr: spec.IOVA, memory: memory, access: spec.Access}
	m.ctx.nic.regions[key>>tagBits] = m.region
}

// end takes the memory from the device, and from the windows that are bound to it.
func (m *mr) end() {
	f := m.ctx.f
	f.dma.SettleAll(m.region.memory)
	m.region.memory = nil
	delete(m.ctx.nic.regions, m.region.key>>tagBits)
	// The scratch space must not keep the memory from the garbage collector.
	clear(f.source[:cap(f.source)])
	clear(f.target[:cap(f.target)])
}

func (m *mr) Keys() (lkey, rkey uint32) { return m.region.key, m.region.key }

func (m *mr) Reregister(_ driver.MRChanges, spec driver.MRSpec) error {
	defer m.ctx.f.lock().unlock()
	if m.ctx.nic.lost {
		return syscall.EIO
	}
	if err := m.pin(m.ctx, spec, pagesOf(spec)); err != nil {
		return err
	}
	m.end()
	m.become(m.region.key, spec, spec.Memory)
	return nil
}

func (m *mr) Prefetch(driver.PD, bool, []driver.SGE) error { return syscall.EOPNOTSUPP }

func (m *mr) Destroy() error {
	defer m.ctx.f.lock().unlock()
	n := m.ctx.nic
	m.end()
	n.pinned -= m.pinned
	n.freedKeys = append(n.freedKeys, m.region.key)
	m.release()
	return nil
}
