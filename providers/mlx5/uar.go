package mlx5

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/goverbs/goverbs/internal/latch"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/wqe"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// Doorbell pages (UARs) are few, and all processes compete for them. So the
// first QPs get a BlueFlame register each, and all later ones share a handful.
const (
	ownRegisters    = 4
	sharedRegisters = 12

	registersPerUAR = abi.Mlx5NonFpBFRegsPerUAR
	maxRegisterSize = (abi.Mlx5AdapterPageSize - abi.Mlx5BFOffset) / registersPerUAR
)

// A register is where a QP rings its doorbell: a BlueFlame register, or a plain
// one. That takes only a WQE's first eight bytes, in one store, so any number of
// QPs share it without a lock.
type register struct {
	wqe.BlueFlame
	word   *uint64 // of a plain register
	blocks uint32  // what a half holds; zero for a plain register
	shared bool
	lock   latch.Lock // of a shared one: two copies must not mingle, nor take the same turn

	page  uint32 // the device's name for the UAR
	users int
}

// private reports whether r is a BlueFlame register of one QP.
func (r *register) private() bool { return r.blocks > 0 && !r.shared }

// A uarPool holds a device's doorbell pages, until it is closed.
type uarPool struct {
	kernel       *kernel.Context
	registerSize int // zero without BlueFlame
	uarsPerPage  int

	plain register
	arm   *uint64 // the register that arms CQs, on the same page

	mu          sync.Mutex
	pages       [][]byte
	own, shared []*register
}

// open maps the page that is not write-combining. The kernel reports registers
// of size zero where write combining does not work, as in many virtual machines.
func (p *uarPool) open(k *kernel.Context, c *abi.Mlx5AllocUcontextResp, blueFlame bool) error {
	p.kernel, p.uarsPerPage = k, max(int(c.NumUARsPerPage), 1)
	if blueFlame && c.BFRegSize >= 2*blockSize && c.BFRegSize <= maxRegisterSize {
		p.registerSize = int(c.BFRegSize)
	}
	page, id, err := p.allocate(abi.Mlx5UARAllocTypeNc)
	if err != nil {
		return fmt.Errorf("allocate a doorbell page: %w", err)
	}
	p.plain.word, p.plain.page = view[uint64](page, abi.Mlx5BFOffset), id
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
	if page, err = p.kernel.Mmap(offset, int(length), kernel.Writable); err != nil {
		return nil, 0, errors.Join(err, p.kernel.Invoke(abi.Mlx5ObjectUAR, abi.Mlx5MethodUARObjDestroy,
			ioctl.Object(abi.Mlx5AttrUARObjDestroyHandle, handle)))
	}
	p.pages = append(p.pages, page)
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
		registers[i] = &register{
			BlueFlame: wqe.BlueFlameAt(page[start:][:p.registerSize]),
			blocks:    uint32(p.registerSize / 2 / blockSize),
			shared:    shared,
			page:      id + uint32(uar),
		}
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
func (p *uarPool) release() {
	for _, page := range p.pages {
		kernel.Unmap(page)
	}
	p.pages = nil
}
