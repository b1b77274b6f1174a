package mlx5

import (
	"fmt"
	"math"
	"sync/atomic"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/wqe"
	"github.com/goverbs/goverbs/mmio"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

const (
	opcodeShift = 4 // of a completion entry's last byte

	maxCQEntries = numberMask + 1

	// The device tells a new request for an event from a repeated one by the
	// count of events that software has seen.
	armCountShift = 28
	armCountMask  = 3
)

// A cqRing is a ring of completion entries (CQEs).
type cqRing struct {
	wqe.Ring
	entries uint32
	stride  uint32 // of 128 bytes, the second half is the entry
}

func newCQRing(depth int, stride uint32) (r cqRing, memory []byte, err error) {
	if depth >= maxCQEntries {
		return r, nil, tooLarge("depth", depth, maxCQEntries-1)
	}
	entries := queue.PowerOfTwo(depth + 1)
	if memory, err = mapPages(entries * int(stride)); err != nil {
		return r, nil, err
	}
	r = cqRing{wqe.RingOf(memory[:entries*int(stride)]), uint32(entries), stride}
	for n := range r.entries {
		r.entry(n).OpOwn = abi.Mlx5CQEInvalid << opcodeShift
	}
	return r, memory, nil
}

func (r *cqRing) entry(n uint32) *abi.Mlx5CQE64 {
	return wqe.At[abi.Mlx5CQE64](r.Ring, (n+1)*r.stride-cqeSize)
}

// owner returns the owner bit of entry n, which the device flips on each lap.
func (r *cqRing) owner(n uint32) uint32 {
	if n&r.entries != 0 {
		return abi.Mlx5CQEOwnerMask
	}
	return 0
}

// opcode returns that of entry n, which is at e, or Mlx5CQEInvalid if the device
// has not yet written it.
func (r *cqRing) opcode(n uint32, e *abi.Mlx5CQE64) uint32 {
	last := lastWord(e) >> opOwnShift
	if last&abi.Mlx5CQEOwnerMask != r.owner(n) {
		return abi.Mlx5CQEInvalid
	}
	return last >> opcodeShift
}

type cq struct {
	ring      cqRing
	consumed  uint32
	record    *record
	keyOffset uintptr // where an entry has its key
	timeMask  uint64  // zero without timestamps
	ethernet  bool
	senders   queue.Directory[*wqe.SendLane]
	receivers queue.Directory[receiver]

	failed  func(driver.Completion)
	scatter func(driver.SGE, []byte) bool

	kernel.CQ
	device *device
	number uint32
	memory []byte
	events atomic.Uint32
}

func (d *device) CreateCQ(s driver.CQSpec) (driver.CQ, error) {
	c := &cq{
		device: d, keyOffset: cqeQPOffset, ethernet: d.ethernet(),
		failed: s.Failed, scatter: s.Scatter,
	}
	if d.indexed() {
		c.keyOffset = cqeIndexOffset
	}
	if s.Timestamps {
		c.timeMask = math.MaxUint64
	}
	if err := c.create(s); err != nil {
		c.Release()
		return nil, err
	}
	return c, nil
}

func (c *cq) create(s driver.CQSpec) (err error) {
	d := c.device
	if c.ring, c.memory, err = newCQRing(s.Depth, d.cqeSize); err != nil {
		return err
	}
	if c.record, err = d.records.get(); err != nil {
		return err
	}
	cmd := abi.Mlx5CreateCQ{BufAddr: kernel.Address(c.memory), DBAddr: addressOf(c.record), CQESize: d.cqeSize}
	var resp abi.Mlx5CreateCQResp
	payload := kernel.Payload{In: kernel.Bytes(&cmd), Out: kernel.Bytes(&resp)}
	if page := d.uars.plain.page; page <= math.MaxUint16 {
		cmd.Flags, cmd.UARPageIndex = abi.Mlx5CreateCQFlagsUARPageIndex, uint16(page)
	} else {
		payload.Attrs = []ioctl.Attr{ioctl.In(abi.Mlx5AttrCreateCQUARIndex, kernel.Bytes(&page))}
	}
	s.Depth = c.Depth()
	created, err := d.Kernel.CreateCQ(s, payload)
	c.CQ, c.number = created, resp.CQN
	return err
}

func (c *cq) Depth() int { return int(c.ring.entries) - 1 }

func (c *cq) Waiting() int {
	count, _ := c.unpolled()
	return int(count)
}

func (c *cq) addReceiver(k key, r receiver) {
	if r.shared != nil {
		r.shared.firstCQ.CompareAndSwap(nil, c)
		r.onFirstCQ = r.shared.firstCQ.Load() == c
	}
	c.receivers.Add(uint32(k), r)
}

// Arm tells the device how far we have polled, so that it raises the event at
// once if an entry came since. The record goes first: the device falls back on
// it, and would otherwise find the last request there. The barrier after the
// register keeps a later request, from another CPU, from overtaking this one.
func (c *cq) Arm(solicitedOnly bool) error {
	request := c.events.Load()&armCountMask<<armCountShift | c.consumed&numberMask
	if solicitedOnly {
		request |= abi.Mlx5CQDBReqNotSol
	}
	doorbell := abi.ToBE64(uint64(request)<<32 | uint64(c.number))
	mmio.Ring(&c.record[recordArmed], uint32(abi.ToBE32(request)), c.device.uars.arm, uint64(doorbell))
	return nil
}

func (c *cq) Notified() { c.events.Add(1) }

// publish gives polled entries back. The barrier in Publish keeps the device
// from overwriting one that is still being read.
func (c *cq) publish() {
	mmio.Publish(&c.record[recordConsumed], uint32(abi.ToBE32(c.consumed&numberMask)))
}

// keepUp gives back the entries before the one that Poll has just found, whose
// barrier serves here too. Polling frees slots, which another goroutine can fill
// at once. A device that still counted the old entries would see an overrun in a
// CQ that is as deep as its queues. This way it counts one at most, and the ring
// has one to spare.
func (c *cq) keepUp() { c.record[recordConsumed] = uint32(abi.ToBE32(c.consumed & numberMask)) }

func (c *cq) Resize(depth int) error {
	if queue.PowerOfTwo(depth+1) == int(c.ring.entries) {
		return nil
	}
	if held, _ := c.unpolled(); int(held) > depth {
		return fmt.Errorf("the queue holds %d completions, more than a depth of %d: %w", held, depth, driver.ErrInvalid)
	}
	next, memory, err := newCQRing(depth, c.ring.stride)
	if err != nil {
		return err
	}
	cmd := abi.Mlx5ResizeCQ{BufAddr: kernel.Address(memory), CQESize: uint16(next.stride)}
	if err := c.ResizeWith(int(next.entries)-1, kernel.Payload{In: kernel.Bytes(&cmd)}); err != nil {
		kernel.Unmap(memory)
		return err
	}
	err = c.moveEntries(&next)
	kernel.Unmap(c.memory)
	c.ring, c.memory = next, memory
	return err
}

// unpolled counts the entries that wait in the ring, and reports whether the
// mark of a resize follows them.
func (c *cq) unpolled() (count uint32, resized bool) {
	for ; count < c.ring.entries; count++ {
		n := c.consumed + count
		switch c.ring.opcode(n, c.ring.entry(n)) {
		case abi.Mlx5CQEInvalid:
			return count, false
		case abi.Mlx5CQEResizeCQ:
			return count, true
		}
	}
	return count, false
}

// moveEntries carries unpolled entries over to the new ring. The device ends the
// old one with a mark and counts on in the new one, so each entry moves up by
// one to close the gap.
func (c *cq) moveEntries(next *cqRing) error {
	count, resized := c.unpolled()
	if !resized || count >= next.entries {
		return fmt.Errorf("completions were lost while the queue was resized: %w", driver.ErrCorrupt)
	}
	for i := range count {
		n := c.consumed + i
		moved := next.entry(n + 1)
		*moved = *c.ring.entry(n)
		moved.OpOwn = moved.OpOwn&^abi.Mlx5CQEOwnerMask | uint8(next.owner(n+1))
	}
	c.consumed++
	c.publish()
	return nil
}

func (c *cq) Release() {
	c.device.records.put(c.record)
	kernel.Unmap(c.memory)
}
