package fabric

import (
	"fmt"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/uverbstest/internal/dma"
)

// A deviceMemory implements [driver.Memory].
type deviceMemory struct {
	object
	bytes []byte
}

func (c *session) AllocMemory(size int) (driver.Memory, error) {
	const leftover = 0xa5 // Device memory is not zeroed.
	defer c.f.lock().unlock()
	if err := c.admit(kindMemory); err != nil {
		return nil, err
	}
	if c.nic.memoryUsed+size > c.device.info.MaxDeviceMemory {
		return nil, syscall.ENOMEM
	}
	c.nic.memoryUsed += size
	m := &deviceMemory{bytes: aligned(size, 64)}
	for i := range m.bytes {
		m.bytes[i] = leftover
	}
	c.adopt(&m.object, kindMemory)
	return m, nil
}

func (m *deviceMemory) Read(p []byte, offset int) {
	defer m.ctx.f.lock().unlock()
	dma.Copy(p, m.bytes[offset:])
}

func (m *deviceMemory) Write(p []byte, offset int) {
	defer m.ctx.f.lock().unlock()
	dma.Copy(m.bytes[offset:], p)
}

func (m *deviceMemory) Register(spec driver.MRSpec) (driver.MR, error) {
	defer m.ctx.f.lock().unlock()
	spec.IOVA = 0
	return m.ctx.register(spec, m.bytes[spec.Start:spec.Start+spec.Length], 0)
}

func (m *deviceMemory) Destroy() error {
	defer m.ctx.f.lock().unlock()
	m.ctx.nic.memoryUsed -= len(m.bytes)
	m.release()
	return nil
}

func (m *deviceMemory) Release() {}

// AddDMABuf has the devices take a file for a dma-buf of size bytes, and returns those.
func (f *Fabric) AddDMABuf(fd uintptr, size int) ([]byte, error) {
	if size < 1 || uint64(size) > memoryBytes {
		return nil, fmt.Errorf("the size is %d, and must be from 1 to %d", size, uint64(memoryBytes))
	}
	id, err := identify(fd)
	if err != nil {
		return nil, err
	}
	defer f.lock().unlock()
	f.dmaBufs[id] = aligned(size, 4096)
	return f.dmaBufs[id], nil
}

func (c *session) RegisterDMABuf(fd uintptr, spec driver.MRSpec) (driver.MR, error) {
	id, err := identify(fd)
	defer c.f.lock().unlock()
	memory := c.f.dmaBufs[id]
	if err != nil || spec.Start+spec.Length > uint64(len(memory)) {
		return nil, syscall.EINVAL
	}
	return c.register(spec, memory[spec.Start:spec.Start+spec.Length], 0)
}
