package mlx5

import (
	"os"
	"sync"

	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// A record is a doorbell record: two big-endian counters in host memory, from
// which the device learns how far software has got in a ring.
type record [2]uint32

// The counters of a record. Those of a QP are abi.Mlx5RcvDBR and abi.Mlx5SndDBR.
const (
	recordConsumed = 0 // of a CQ
	recordArmed    = 1
	recordPosted   = 0 // of an SRQ
)

// A recordPool packs records into pages, since the kernel pins a whole page for
// each. Every record has a cache line to itself.
type recordPool struct {
	stride int

	mu    sync.Mutex
	pages [][]byte
	free  []*record
}

// get returns a zeroed record.
func (p *recordPool) get() (*record, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == 0 {
		page, err := mapPages(max(os.Getpagesize(), p.stride))
		if err != nil {
			return nil, err
		}
		p.pages = append(p.pages, page)
		for i := len(page)/p.stride - 1; i >= 0; i-- {
			p.free = append(p.free, view[record](page, i*p.stride))
		}
	}
	r := pop(&p.free)
	*r = record{}
	return r, nil
}

// put takes back a record. It accepts nil.
func (p *recordPool) put(r *record) {
	if r == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, r)
}

func (p *recordPool) release() {
	for _, page := range p.pages {
		kernel.Unmap(page)
	}
	p.pages, p.free = nil, nil
}

func pop[T any](stack *[]T) T {
	last := len(*stack) - 1
	top := (*stack)[last]
	*stack = (*stack)[:last]
	return top
}
