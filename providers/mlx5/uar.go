package mlx5

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"

	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/wqe"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// Doorbell pages (UARs) are few, and all processes compete for them. So the
// first QPs get a BlueFlame register each, as do those that ask, and the rest share a handful.
const (
	ownRegisters    = 4
	sharedRegisters = 12

	registersPerUAR = abi.Mlx5NonFpBFRegsPerUAR
	maxRegisterSize = (abi.Mlx5AdapterPageSize - abi.Mlx5BFOffset) / registersPerUAR
)

// A register is a doorbell register, and who uses it.
type register struct {
	wqe.Register
	page  uint32 // the device's name for the UAR
	users int
}

// A uarPool holds a device's doorbell pages, until it is closed.
type uarPool struct {
	kernel       *kernel.Context
	registerSize int // zero without BlueFlame
	uarsPerPage  int

	plain register
	arm   *uint64 // the register that arms CQs, on the same page

	mu          sync.Mutex
	pages       queue.Mappings
	own, shared []*register
}

// open maps the page that is not write-combining. The kernel reports registers
// of size zero where write combining does not work, as in many virtual machines.
func (p *uarPool) open(k *kernel.Context, c *abi.Mlx5AllocUcontextResp, blueFlame bool) error {
	p.kernel, p.pages.Kernel, p.uarsPerPage = k, k, max(int(c.NumUARsPerPage), 1)
	if blueFlame && c.BFRegSize >= 2*blockSize && c.BFRegSize <= maxRegisterSize {
		p.registerSize = int(c.BFRegSize)
	}
	page, id, err := p.allocate(abi.Mlx5UARAllocTypeNc)
	if err != nil {
		return fmt.Errorf("allocate a doorbell page: %w", err)
	}
	p.plain.InitPlain(view[uint64](page, abi.Mlx5BFOffset))
	p.plain.page = id
	p.arm = view[uint64](page, abi.Mlx5CQDoorbell)
	return nil
}

func (p *uarPool) allocate(kind uint64) (page []byte, id uint32, err error) {
	var handle, offset uint64
	var length uint32
	err = p.kernel.Invoke(abi.Mlx5ObjectUAR, abi.Mlx5MethodUARObjAlloc,
		ioctl.NewObject(abi.Mlx5AttrUARObjAllocHandle, &handle),
		ioctl.Const(abi.Mlx5AttrUARObjAllocType, kind),
		ioctl.Out(abi.Mlx5AttrUARObjAllocMmapOffset, kernel.Bytes(&offset)),
		ioctl.Out(abi.Mlx5AttrUARObjAllocMmapLength, kernel.Bytes(&length)),
		ioctl.Out(abi.Mlx5AttrUARObjAllocPageID, kernel.Bytes(&id)))
	if err != nil {
		return nil, 0, err
	}
	if page = queue.Map[byte](&p.pages, "doorbell page", offset, 0, length, kernel.Writable); page == nil {
		err, p.pages.Err = p.pages.Err, nil
		return nil, 0, errors.Join(err, p.kernel.Invoke(abi.Mlx5ObjectUAR, abi.Mlx5MethodUARObjDestroy,
			ioctl.Object(abi.Mlx5AttrUARObjDestroyHandle, handle)))
	}
	return page, id, nil
}

// get returns the best register there is. When the device has no page to spare,
// as happens on virtual functions, that is a busier or a plain one.
func (p *uarPool) get() *register {
	if p.registerSize == 0 {
		return &p.plain
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	r := leastUsed(p.own)
	if (r == nil || r.users > 0) && len(p.own) < ownRegisters {
		p.own = append(p.own, p.blueFlamePage(false)...)
		r = leastUsed(p.own)
	}
	if r == nil || r.users > 0 {
		if len(p.shared) < sharedRegisters {
			p.shared = append(p.shared, p.blueFlamePage(true)...)
		}
		r = leastUsed(p.shared)
	}
	if r == nil {
		return &p.plain
	}
	r.users++
	return r
}

// getOwn returns a register that needs no lock.
func (p *uarPool) getOwn() (*register, error) {
	if p.registerSize == 0 {
		return &p.plain, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	r := leastUsed(p.own)
	if r == nil || r.users > 0 {
		fresh := p.blueFlamePage(false)
		if len(fresh) == 0 {
			return nil, fmt.Errorf("the device has no doorbell page to spare; leave OwnDoorbell out (%w)",
				syscall.ENOSPC)
		}
		r, p.own = fresh[0], append(p.own, fresh...)
	}
	r.users++
	return r, nil
}

func leastUsed(registers []*register) *register {
	if len(registers) == 0 {
		return nil
	}
	return slices.MinFunc(registers, func(a, b *register) int { return cmp.Compare(a.users, b.users) })
}

// blueFlamePage returns the registers of a new page, or none. A page larger
// than 4 KiB can hold several UARs, which are numbered consecutively.
func (p *uarPool) blueFlamePage(shared bool) []*register {
	page, id, err := p.allocate(abi.Mlx5UARAllocTypeBF)
	if err != nil {
		return nil
	}
	registers := make([]*register, min(p.uarsPerPage, len(page)/abi.Mlx5AdapterPageSize)*registersPerUAR)
	for i := range registers {
		uar := i / registersPerUAR
		start := uar*abi.Mlx5AdapterPageSize + abi.Mlx5BFOffset + i%registersPerUAR*p.registerSize
		registers[i] = &register{page: id + uint32(uar)}
		registers[i].InitBlueFlame(page[start:][:p.registerSize], shared)
	}
	return registers
}

// put takes back what get returned. It accepts nil.
func (p *uarPool) put(r *register) {
	if r == nil || r == &p.plain {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	r.users--
}

// release unmaps the pages. The kernel frees them with the context.
func (p *uarPool) release() { p.pages.Unmap() }
