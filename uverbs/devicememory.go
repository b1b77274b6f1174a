package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
)

// DeviceMemory is memory on the device itself. Peers reach it without crossing
// the PCI bus, which suits locks and counters.
type DeviceMemory struct {
	object object
	size   int

	mu     sync.Mutex
	memory driver.Memory
}

// AllocMemory allocates size bytes on the device. They are not zeroed. It replaces ibv_alloc_dm.
func (d *Device) AllocMemory(size int) (*DeviceMemory, error) {
	return produce(d, "allocate device memory", func() (*DeviceMemory, error) {
		allocator, err := extension[driver.MemoryAllocator](d, FeatureDeviceMemory)
		if err = cmp.Or(err, inRange("the size", size, 1, d.attr.MaxDeviceMemory)); err != nil {
			return nil, err
		}
		m := &DeviceMemory{size: size}
		if m.memory, err = allocator.AllocMemory(size); errors.Is(err, syscall.ENOMEM) {
			return nil, faultf(err, "of the device's %d bytes, %d in one piece are not free", d.attr.MaxDeviceMemory,
				size)
		} else if err != nil {
			return nil, err
		}
		m.object = d.newObject(m, rankDeviceMemory)
		m.object.adopt()
		return m, nil
	})
}

// extension returns the optional interface of the provider behind a feature.
func extension[T any](d *Device, feature Features) (T, error) {
	ext, ok := d.provider.(T)
	if err := d.require(feature); err != nil || ok {
		return ext, err
	}
	return ext, faultf(ErrNotSupported, "the provider %s lacks the feature %s", d.info.Provider, feature)
}

// Len returns the size in bytes.
func (m *DeviceMemory) Len() int { return m.size }

// ReadAt implements [io.ReaderAt]. It replaces ibv_memcpy_from_dm.
func (m *DeviceMemory) ReadAt(p []byte, offset int64) (int, error) {
	n := len(p)
	if offset >= 0 {
		offset = min(offset, int64(m.size))
		n = min(n, m.size-int(offset))
	}
	if err := m.access("read", p[:n], offset, m.memory.Read); err != nil {
		return 0, err
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// WriteAt implements [io.WriterAt]. It writes nothing if p does not fit. It replaces ibv_memcpy_to_dm.
func (m *DeviceMemory) WriteAt(p []byte, offset int64) (int, error) {
	if err := m.access("write", p, offset, m.memory.Write); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (m *DeviceMemory) access(op string, p []byte, offset int64, move func([]byte, int)) error {
	return m.object.do(op, func() error {
		if err := m.checkRange(offset, len(p)); err != nil || len(p) == 0 {
			return err
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		move(p, int(offset))
		return nil
	})
}

func (m *DeviceMemory) checkRange(offset int64, length int) error {
	if offset != int64(int(offset)) || !within(int(offset), length, m.size) {
		return faultf(ErrOutOfRange, "%d bytes at offset %d lie outside device memory of %d bytes", length, offset,
			m.size)
	}
	return nil
}

// String names the memory by its size.
func (m *DeviceMemory) String() string {
	return fmt.Sprintf("%s device memory (%d bytes)", m.object.dev, m.size)
}

// Close frees the memory, once its MRs are closed.
func (m *DeviceMemory) Close() error { return m.object.close() }

func (m *DeviceMemory) destroy() error {
	if err := destroyed(m.memory.Destroy()); err != nil {
		return err
	}
	m.memory.Release()
	return nil
}

// RegisterDeviceMemory registers length bytes from offset. The MR has no Bytes. It replaces ibv_reg_dm_mr.
func (pd *PD) RegisterDeviceMemory(m *DeviceMemory, offset, length int, access Access) (*MR, error) {
	const op = "register device memory"
	d := pd.object.dev
	if m == nil {
		return nil, failure(op, d,
			cmp.Or(d.require(FeatureDeviceMemory), faultf(ErrInvalid, "the DeviceMemory is nil")))
	}
	return produce(d, op, func() (*MR, error) {
		spec, err := pd.foreignSpec(int64(offset), length, access)
		if err = cmp.Or(err, m.checkRange(int64(offset), length)); err != nil {
			return nil, err
		}
		registered, err := m.memory.Register(spec)
		if err != nil {
			return nil, err
		}
		mr := pd.newMR(registered, spec)
		mr.object.adopt(&pd.object, &m.object)
		return mr, nil
	}, &pd.object, &m.object)
}
