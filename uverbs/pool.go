package uverbs

import (
	"context"
	"math"
	"sync"
)

// A Pool hands out equal buffers of one MR. Get, Wait and Put allocate nothing.
//
// All buffers have the MR's key, and Put revokes nothing: a peer that was given
// one buffer can still write to it after Put, and to all the others.
type Pool struct {
	mr   *MR
	size int

	// freed wakes one Wait, which passes the signal on if it leaves a buffer free.
	freed chan struct{}

	mu   sync.Mutex
	free []int32
	uses []uint32 // for each buffer, how often it was got and put: odd while it is out
}

// A Buffer is one buffer of a [Pool].
type Buffer struct {
	pool  *Pool
	index int32
	use   uint32
}

// NewPool cuts mr into as many buffers of size bytes as fit. It needs no
// closing: the buffers end with the MR.
func NewPool(mr *MR, size int) (*Pool, error) {
	if mr == nil || mr.object.dev == nil {
		return nil, failure("create", subject("pool"), faultf(ErrInvalid, "the MR is nil or a zero value"))
	}
	total := mr.Len()
	if err := mr.object.do("create pool",
		func() error { return inRange("the buffer size", size, total/math.MaxInt32+1, total) }); err != nil {
		return nil, err
	}
	count := total / size
	p := &Pool{mr: mr, size: size, freed: make(chan struct{}, 1), free: make([]int32, count),
		uses: make([]uint32, count)}
	for i := range p.free {
		p.free[i] = int32(count - 1 - i)
	}
	return p, nil
}

// Cap returns the number of buffers.
func (p *Pool) Cap() int { return len(p.uses) }

// Available returns the number of buffers that Get can still return.
func (p *Pool) Available() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.free)
}

// Get takes a buffer, with whatever it last held. It returns false if all are
// out.
func (p *Pool) Get() (Buffer, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == 0 {
		return Buffer{}, false
	}
	index := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	p.uses[index]++
	return Buffer{p, index, p.uses[index]}, true
}

// Wait is Get that blocks while all buffers are out. It fails with ctx's error,
// or with [ErrClosed] once the MR is closed. Waiters are served in no fixed order.
func (p *Pool) Wait(ctx context.Context) (Buffer, error) {
	if p.mr == nil {
		return Buffer{}, failure("wait for a buffer", subject("pool"), faultf(ErrInvalid, "make the Pool with NewPool"))
	}
	for woken := false; ; woken = true {
		select {
		case <-p.mr.ended:
			return Buffer{}, failure("wait for a buffer", p.mr, p.mr.object.closedFault())
		default:
		}
		if b, ok := p.Get(); ok {
			if woken && p.Available() > 0 {
				p.wake()
			}
			return b, nil
		}
		select {
		case <-p.freed:
		case <-p.mr.ended:
		case <-ctx.Done():
			return Buffer{}, ctx.Err()
		}
	}
}

func (p *Pool) wake() {
	select {
	case p.freed <- struct{}{}:
	default:
	}
}

// Lookup finds a buffer by its [Buffer.ID], such as that of a completion. It
// returns false unless that buffer is out.
func (p *Pool) Lookup(id uint64) (Buffer, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if id >= uint64(len(p.uses)) || p.uses[id]%2 == 0 {
		return Buffer{}, false
	}
	return Buffer{p, int32(id), p.uses[id]}, true
}

// Put gives a buffer back. It refuses one of another pool, and one that was put
// back before. Put a buffer back only when no request can still use it.
func (p *Pool) Put(b Buffer) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case b.pool != p:
		return failure("put buffer", p.mr, faultf(ErrInvalid, "the buffer is not from this pool"))
	case p.uses[b.index] != b.use:
		return failure("put buffer", p.mr, faultf(ErrInvalid, "buffer %d was put back before", b.index))
	}
	p.uses[b.index]++
	p.free = append(p.free, b.index)
	if len(p.free) == 1 {
		p.wake()
	}
	return nil
}

// ID returns the buffer's position in its pool, which makes a good request id.
func (b Buffer) ID() uint64 { return uint64(b.index) }

// Local returns the buffer for a request. That of the zero Buffer is empty.
func (b Buffer) Local() Local {
	if b.pool == nil {
		return Local{}
	}
	return b.pool.mr.Section(int(b.index)*b.pool.size, b.pool.size)
}

// Bytes returns the buffer's memory.
func (b Buffer) Bytes() []byte { return b.Local().Bytes() }
