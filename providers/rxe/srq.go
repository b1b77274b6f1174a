package rxe

import (
	"errors"
	"runtime"
	"sync"

	"github.com/goverbs/goverbs/internal/abi"
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/kernel"
)

// An srq is a shared receive queue. The kernel takes receives in order, but
// they end in any order, so each has a place in a table.
type srq struct {
	kernel *kernel.Context
	handle kernel.Handle
	ring   ring
	broken error // the ring could not be mapped after a resize
	size   int   // of a slot's contents

	mu     sync.Mutex // between the poster and the pollers of all CQs
	depth  int
	places []place
	vacant []uint32
}

type place struct {
	id    uint64
	taken bool
}

func (d *device) CreateSRQ(spec driver.SRQSpec) (driver.SRQ, error) {
	var resp abi.RxeCreateSRQResp
	made, err := d.kernel.CreateSRQ(spec.Kernel, kernel.Payload{Out: kernel.Bytes(&resp)})
	if err != nil {
		return nil, err
	}
	s := &srq{kernel: d.kernel, handle: made.Handle, size: recvWQESize + spec.Kernel.MaxSGE*sgeSize}
	if s.ring, err = mapRing(d.kernel, resp.Mi, spec.Kernel.Depth, s.size); err != nil {
		return nil, errors.Join(err, d.kernel.DestroySRQ(made.Handle))
	}
	s.setDepth(spec.Kernel.Depth)
	return s, nil
}

func (s *srq) setDepth(depth int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.depth = depth
	for len(s.places) < depth {
		s.vacant = append(s.vacant, uint32(len(s.places)))
		s.places = append(s.places, place{})
	}
	// Room for every place, so that a completion never allocates.
	s.vacant = append(make([]uint32, 0, len(s.places)), s.vacant...)
}

func (s *srq) Handle() kernel.Handle { return s.handle }

// Number, Attach and Detach are for XRC, which rxe lacks.
func (*srq) Number() uint32 { return 0 }
func (*srq) Attach()        {}
func (*srq) Detach()        {}

func (s *srq) Post(id uint64, buf driver.SGE) error { return s.PostList(id, []driver.SGE{buf}) }

func (s *srq) PostList(id uint64, bufs []driver.SGE) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.admit(1)
	if err == nil {
		s.put(id, bufs)
	}
	return err
}

func (s *srq) PostMany(receives []driver.Receive) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.admit(len(receives)); err != nil {
		return err
	}
	for _, r := range receives {
		s.put(r.ID, []driver.SGE{r.Buf})
	}
	return nil
}

func (s *srq) admit(count int) error {
	if s.broken == nil && s.held()+count > s.depth {
		return driver.ErrQueueFull
	}
	return s.broken
}

func (s *srq) held() int { return len(s.places) - len(s.vacant) }

func (s *srq) put(id uint64, bufs []driver.SGE) {
	at := s.vacant[len(s.vacant)-1]
	s.vacant = s.vacant[:len(s.vacant)-1]
	s.places[at] = place{id, true}
	index := s.ring.producer()
	s.ring.putReceive(index, tagShared|uint64(at), bufs)
	s.ring.produce(index + 1)
}

// retire frees the place of a receive that has ended.
func (s *srq) retire(at uint64) (e driver.Entry, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at >= uint64(len(s.places)) || !s.places[at].taken {
		return e, false
	}
	s.places[at].taken = false
	s.vacant = append(s.vacant, uint32(at))
	return driver.Entry{ID: s.places[at].id, Op: driver.OpRecv}, true
}

func (s *srq) Outstanding() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held()
}

// SetLimit passes the payload of a resize, which the kernel wants either way.
func (s *srq) SetLimit(limit int) error {
	return s.kernel.SetSRQLimit(s.handle, limit, kernel.Payload{In: kernel.Bytes(&abi.RxeModifySRQCmd{})})
}

// Resize makes the kernel move the receives to a new ring. It tells where that
// is through a bare address, so the answer's memory is pinned.
func (s *srq) Resize(depth int) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	at := new(abi.RxeMmapInfo)
	pinner.Pin(at)
	cmd := abi.RxeModifySRQCmd{MmapInfoAddr: kernel.Address(kernel.Bytes(at))}
	if err := s.kernel.ResizeSRQ(s.handle, depth, kernel.Payload{In: kernel.Bytes(&cmd)}); err != nil {
		return err
	}
	s.ring.unmap()
	s.ring, s.broken = mapRing(s.kernel, *at, depth, s.size)
	s.setDepth(depth)
	return s.broken
}

func (s *srq) Release() { s.ring.unmap() }
