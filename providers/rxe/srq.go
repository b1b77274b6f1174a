package rxe

import (
	"errors"
	"runtime"
	"sync"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// An srq is a shared receive queue. The kernel takes receives in order, but
// they end in any order, so each has a place in a table.
type srq struct {
	kernel.SRQ
	kernel *kernel.Context
	ring   ring
	broken error // the ring could not be mapped after a resize
	size   int   // of a slot's contents

	mu     sync.Mutex // between the poster and the pollers of all CQs
	depth  int
	places []place
	vacant []uint32
	posted uint64 // receives are numbered in the order of posting

	// floors has, for each QP, the lowest number of a receive that it may
	// be filling.
	floors map[*qp]uint64
}

type place struct {
	id, number uint64
	taken      bool
}

func (d *device) CreateSRQ(spec driver.SRQSpec) (driver.SRQ, error) {
	var resp abi.RxeCreateSRQResp
	made, err := d.Kernel.CreateSRQ(spec, kernel.Payload{Out: kernel.Bytes(&resp)})
	if err != nil {
		return nil, err
	}
	s := &srq{SRQ: made, kernel: d.Kernel, floors: map[*qp]uint64{}, size: recvWQESize + spec.MaxSGE*sgeSize}
	if s.ring, err = mapRing(d.Kernel, resp.Mi, spec.Depth, s.size); err != nil {
		return nil, errors.Join(err, made.Destroy())
	}
	s.setDepth(spec.Depth)
	return s, nil
}

func (s *srq) setDepth(depth int) {
	s.depth = depth
	for len(s.places) < depth {
		s.vacant = append(s.vacant, uint32(len(s.places)))
		s.places = append(s.places, place{})
	}
	// Room for every place, so that a completion never allocates.
	s.vacant = append(make([]uint32, 0, len(s.places)), s.vacant...)
}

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
	s.places[at] = place{id, s.posted, true}
	s.posted++
	index := s.ring.producer()
	s.ring.putReceive(index, tagShared|uint64(at), bufs)
	s.ring.produce(index + 1)
}

// retire frees the place of a receive that has ended on q.
func (s *srq) retire(q *qp, at uint64) (e queue.Entry, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at >= uint64(len(s.places)) || !s.places[at].taken {
		return e, false
	}
	s.floors[q] = s.places[at].number + 1
	return queue.Entry{ID: s.vacate(uint32(at)), Op: driver.OpRecv}, true
}

func (s *srq) vacate(at uint32) (id uint64) {
	s.places[at].taken = false
	s.vacant = append(s.vacant, at)
	return s.places[at].id
}

// fetched counts the receives that the kernel has taken from the ring, or
// returns zero if that is not known.
func (s *srq) fetched() uint64 {
	if s.ring.header == nil {
		return 0
	}
	return s.posted - uint64((s.ring.producer()-s.ring.consumer())&s.ring.mask)
}

// join takes note of a QP that is filling no receive.
func (s *srq) join(q *qp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.floors[q] = s.fetched()
}

func (s *srq) leave(q *qp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.floors, q)
}

// Reclaim finds the receives that the kernel dropped without a word, as it
// does when a QP ends in the middle of a message. It does not say which QP took
// which, so these are the ones that left the ring and that no QP can be filling.
func (s *srq) Reclaim() (ids []uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	end := s.fetched()
	for _, floor := range s.floors {
		end = min(end, floor)
	}
	for at, p := range s.places {
		if p.taken && p.number < end {
			ids = append(ids, s.vacate(uint32(at)))
		}
	}
	return ids
}

func (s *srq) Posted() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.posted
}

func (s *srq) Outstanding() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held()
}

// SetLimit passes the payload of a resize, which the kernel wants either way.
func (s *srq) SetLimit(limit int) error {
	return s.SetLimitWith(limit, kernel.Payload{In: kernel.Bytes(&abi.RxeModifySRQCmd{})})
}

// Resize makes the kernel move the receives to a new ring. It tells where that
// is through a bare address, so the answer's memory is pinned.
func (s *srq) Resize(depth int) error {
	s.mu.Lock() // meanwhile the ring's indices mean nothing
	defer s.mu.Unlock()
	var pinner runtime.Pinner
	defer pinner.Unpin()
	at := new(abi.RxeMmapInfo)
	pinner.Pin(at)
	cmd := abi.RxeModifySRQCmd{MmapInfoAddr: kernel.Address(kernel.Bytes(at))}
	if err := s.ResizeWith(depth, kernel.Payload{In: kernel.Bytes(&cmd)}); err != nil {
		return err
	}
	s.ring.unmap()
	s.ring, s.broken = mapRing(s.kernel, *at, depth, s.size)
	s.setDepth(depth)
	return s.broken
}

func (s *srq) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ring.unmap()
}
