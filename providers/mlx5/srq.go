package mlx5

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/wqe"
	"github.com/goverbs/goverbs/mmio"
)

// An srq is a shared receive queue. Its receives end in any order, so its WQEs
// form a linked list: the device follows the links, and a WQE that has completed
// goes to the end. One WQE always stays unposted, to hold the link to the next.
type srq struct {
	device *device
	memory []byte
	record *record

	// Of an XRC SRQ, which has completions of its own.
	number   uint32
	key      key
	cq       *cq
	receiver receiver

	ring    wqe.Ring
	wqeSize uint32
	depth   uint64

	lock        latch.Lock // between the poster and the pollers
	slots       []slot
	free        list
	resting     list // see repost
	canRest     bool
	posted      uint32
	outstanding latch.Counter

	kernel.SRQ
}

// A slot is what software keeps of a WQE.
type slot struct {
	id     uint64
	next   uint16
	posted bool
}

// A list runs through slots, and is never empty.
type list struct{ head, tail uint16 }

func (d *device) CreateSRQ(s driver.SRQSpec) (driver.SRQ, error) {
	q := &srq{device: d, key: noKey, depth: uint64(s.Depth)}
	q.cq, _ = s.CQ.(*cq)
	q.receiver = receiver{kind: driver.XRCRecv, shared: q}
	if err := q.create(s); err != nil {
		q.Release()
		return nil, err
	}
	return q, nil
}

func (q *srq) create(s driver.SRQSpec) (err error) {
	d := q.device
	if err := q.makeRing(s); err != nil {
		return err
	}
	if q.record, err = d.records.get(); err != nil {
		return err
	}
	cmd := abi.Mlx5CreateSRQ{BufAddr: kernel.Address(q.memory), DBAddr: addressOf(q.record)}
	if q.cq != nil {
		q.key = d.getIndex()
		cmd.Uidx = q.key.userIndex()
	}
	var resp abi.Mlx5CreateSRQResp
	s.Depth, s.MaxSGE = len(q.slots)-1, q.room() // from which the kernel derives the same ring
	created, err := d.Kernel.CreateSRQ(s, kernel.Payload{In: kernel.Bytes(&cmd), Out: kernel.Bytes(&resp)})
	if err != nil {
		return err
	}
	q.SRQ, q.number = created, resp.SRQN
	if q.cq != nil && !d.indexed() {
		q.key = srqKey(q.number)
	}
	return nil
}

func (q *srq) makeRing(s driver.SRQSpec) (err error) {
	l := q.device.limits()
	size, listed := powerOfTwo((1+max(s.MaxSGE, 1))*segmentSize), powerOfTwo(s.Depth+1)
	switch {
	case size > l.recvWQE:
		return tooLarge("buffers of a receive", s.MaxSGE, l.recvWQE/segmentSize-1)
	case listed > l.sharedRing:
		return tooLarge("depth", s.Depth, l.sharedRing-1)
	}
	entries := min(2*listed, l.sharedRing)
	if q.memory, err = mapPages(entries * size); err != nil {
		return err
	}
	q.ring, q.wqeSize, q.slots = wqe.RingOf(q.memory[:entries*size]), uint32(size), make([]slot, entries)
	q.free = q.chain(0, listed)
	if q.canRest = entries > listed; q.canRest {
		q.resting = q.chain(listed, entries)
	}
	return nil
}

// room returns how many buffers a WQE takes.
func (q *srq) room() int { return int(q.wqeSize/segmentSize) - 1 }

// buffers returns the offset of a WQE's data segments.
func (q *srq) buffers(i uint16) uint32 { return uint32(i)*q.wqeSize + segmentSize }

func (q *srq) chain(from, to int) list {
	l := list{uint16(from), uint16(from)}
	for i := from + 1; i < to; i++ {
		q.push(&l, uint16(i))
	}
	return l
}

func (q *srq) push(l *list, i uint16) {
	q.slots[l.tail].next = i
	wqe.At[abi.Mlx5WQESRQNextSeg](q.ring, uint32(l.tail)*q.wqeSize).NextWQEIndex = abi.ToBE16(i)
	l.tail = i
}

func (q *srq) shift(l *list) uint16 {
	i := l.head
	l.head = q.slots[i].next
	return i
}

// take returns the offset at which a new receive's buffers go.
func (q *srq) take(id uint64) uint32 {
	i := q.shift(&q.free)
	q.slots[i].id, q.slots[i].posted = id, true
	q.posted++
	return q.buffers(i)
}

// publish hands the new WQEs over. The barrier in Publish keeps the device from
// fetching a WQE, or following a link, that is not yet written.
func (q *srq) publish() { mmio.Publish(&q.record[recordPosted], wqe.Counter(q.posted)) }

// admit counts n more receives, if they fit.
func (q *srq) admit(n int) bool {
	outstanding := q.outstanding.Load() + uint64(n)
	if outstanding > q.depth {
		return false
	}
	q.outstanding.Store(outstanding)
	return true
}

func (q *srq) Post(id uint64, buf driver.SGE) error { return q.PostList(id, []driver.SGE{buf}) }

func (q *srq) PostList(id uint64, bufs []driver.SGE) error {
	defer q.lock.Unlock(q.lock.Lock())
	if !q.admit(1) {
		return driver.ErrQueueFull
	}
	q.ring.Scatter(q.take(id), bufs, q.room())
	q.publish()
	return nil
}

func (q *srq) PostMany(receives []driver.Receive) error {
	defer q.lock.Unlock(q.lock.Lock())
	if !q.admit(len(receives)) {
		return driver.ErrQueueFull
	}
	for _, r := range receives {
		q.ring.Scatter(q.take(r.ID), []driver.SGE{r.Buf}, q.room())
	}
	q.publish()
	return nil
}

// end marks a WQE as no longer the device's. It returns false if it was not.
func (q *srq) end(i uint16) (id uint64, ok bool) {
	if int(i) >= len(q.slots) || !q.slots[i].posted {
		return 0, false
	}
	q.slots[i].posted = false
	return q.slots[i].id, true
}

// retire frees the WQE of a completion and returns its request.
func (q *srq) retire(i uint16) (id uint64, ok bool) {
	defer q.lock.Unlock(q.lock.Lock())
	if id, ok = q.end(i); ok {
		q.push(&q.free, i)
		q.outstanding.Store(q.outstanding.Load() - 1)
	}
	return id, ok
}

// repost posts again a receive that the device gave up because its on-demand
// memory was not paged in. The kernel reads the old WQE to learn which pages
// those are, so it rests for a while before it is written again.
func (q *srq) repost(i uint16) bool {
	defer q.lock.Unlock(q.lock.Lock())
	id, ok := q.end(i)
	if !ok {
		return false
	}
	spare := i
	if q.canRest {
		q.push(&q.resting, i)
		spare = q.shift(&q.resting)
	}
	q.push(&q.free, spare)
	q.ring.Write(q.take(id), q.memory[q.buffers(i):][:q.room()*segmentSize])
	q.publish()
	return true
}

func (q *srq) Outstanding() int { return int(q.outstanding.Load()) }
func (q *srq) Number() uint32   { return q.number }
func (q *srq) Attach()          { q.cq.receivers.add(q.key, &q.receiver) }
func (q *srq) Detach()          { q.cq.receivers.remove(q.key) }

func (q *srq) Release() {
	q.device.putIndex(q.key)
	q.device.records.put(q.record)
	kernel.Unmap(q.memory)
}
