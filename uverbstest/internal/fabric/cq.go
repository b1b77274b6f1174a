package fabric

import (
	"fmt"
	"syscall"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/uverbstest/internal/dma"
)

// A cq implements [driver.CQ]. It holds exactly its depth.
type cq struct {
	object
	f       *Fabric
	spec    driver.CQSpec
	channel *completionChannel
	entries fifo[entry]
	overrun bool

	// owed counts the requests that are posted and not yet polled, on an EFA. That reports no overrun, so its provider
	// refuses a request that could cause one.
	owed    int
	budgets bool

	armed, solicitedOnly bool
	count, held          int // of moderation
	period               time.Duration
	moderation           *timer
}

// An entry is a completion, and what polling it frees.
type entry struct {
	driver.Completion
	send   *sendQueue
	number uint64 // in the send queue's ledger
	recv   *recvQueue
	claim  *dma.Claim
}

var errCQFull = fmt.Errorf("its CQ could overrun, so poll that or make it deeper: the completion %w",
	driver.ErrQueueFull)

func (c *session) CreateCQ(spec driver.CQSpec) (driver.CQ, error) {
	defer c.f.lock().unlock()
	if err := c.admit(kindCQ); err != nil {
		return nil, err
	}
	q := &cq{f: c.f, spec: spec, budgets: c.device.model == EFA}
	q.channel, _ = spec.Channel.(*completionChannel)
	c.adopt(&q.object, kindCQ)
	return q, nil
}

func (q *cq) Depth() int {
	defer q.f.lock().unlock()
	return q.spec.Depth
}

// owe makes room for n more completions, or with a negative n gives it back. A nil CQ has room.
func (q *cq) owe(n int) error {
	if q == nil || !q.budgets {
		return nil
	}
	if q.owed+n > q.spec.Depth {
		return errCQFull
	}
	q.owed += n
	return nil
}

// add reports whether the completion found room.
func (q *cq) add(e *entry, solicited bool) bool {
	if q.overrun || q.entries.len >= q.spec.Depth {
		if !q.overrun {
			q.ctx.raise(driver.EventCQOverrun, uint64(q.spec.Cookie))
		}
		q.overrun = true
		q.f.dma.Settle(e.claim)
		return false
	}
	if q.spec.Timestamps && e.Status == driver.StatusSuccess {
		e.Timestamp, _ = q.ctx.Ticks()
	}
	q.entries.push(*e)
	if q.armed && (!q.solicitedOnly || solicited || e.Status != driver.StatusSuccess) {
		q.held++
		if q.held >= q.count || q.period == 0 {
			q.interrupt()
		} else if q.moderation == nil {
			q.moderation = q.f.after(q.period, q.interrupt)
		}
	}
	return true
}

func (q *cq) interrupt() {
	q.disarm()
	q.channel.raise(q.spec.Cookie)
}

func (q *cq) disarm() {
	if q.armed {
		q.f.armed--
	}
	q.armed, q.held = false, 0
	q.f.stop(&q.moderation)
}

// Poll lets the devices work if it finds nothing, and leaves what that brings to the next call.
func (q *cq) Poll(cs []driver.Completion) (int, error) {
	n := q.take(cs)
	for i := range cs[:n] {
		if cs[i].Status != driver.StatusSuccess {
			q.spec.Failed(cs[i])
		}
	}
	return n, nil
}

func (q *cq) take(cs []driver.Completion) (n int) {
	defer q.f.lock().unlock()
	if q.entries.len == 0 {
		q.f.nudge()
		return 0
	}
	for n < len(cs) && q.entries.len > 0 {
		e := q.entries.pop()
		q.f.dma.Settle(e.claim)
		if e.send != nil {
			e.send.retire(e.number)
		} else if e.recv != nil {
			e.recv.outstanding.Add(-1)
		}
		if e.Flags&driver.Unsolicited == 0 {
			_ = q.owe(-1)
		}
		if e.Op != driver.OpMarker {
			cs[n] = e.Completion
			n++
		}
	}
	return n
}

func (q *cq) Waiting() int {
	defer q.f.lock().unlock()
	return q.entries.len
}

func (q *cq) Arm(solicitedOnly bool) error {
	defer q.f.lock().unlock()
	if q.armed {
		q.solicitedOnly = q.solicitedOnly && solicitedOnly
	} else {
		q.armed, q.solicitedOnly = true, solicitedOnly
		q.f.armed++
	}
	return nil
}

func (q *cq) Notified() {}
func (q *cq) Release()  {}

func (q *cq) Resize(depth int) error {
	defer q.f.lock().unlock()
	if q.ctx.nic.lost {
		return syscall.EIO
	}
	q.spec.Depth = max(depth, q.entries.len)
	return nil
}

func (q *cq) Moderate(count int, period time.Duration) error {
	defer q.f.lock().unlock()
	if q.ctx.nic.lost {
		return syscall.EIO
	}
	q.count, q.period = count, period
	return nil
}

func (q *cq) Destroy() error {
	defer q.f.lock().unlock()
	q.disarm()
	for q.entries.len > 0 {
		q.f.dma.Settle(q.entries.pop().claim)
	}
	q.release()
	return nil
}
