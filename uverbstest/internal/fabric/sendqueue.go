package fabric

import (
	"errors"
	"fmt"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/uverbstest/internal/dma"
)

// A request is a request of a send queue, from its post to its end.
type request struct {
	driver.Request
	dest   driver.Dest
	number uint64 // in the ledger
	progress
}

// progress is what the device knows of a request.
type progress struct {
	rules []*Rule       // that have selected it
	doom  driver.Status // that a rule has chosen for it
	claim *dma.Claim
	early dma.List // its payload, if that was fetched before its turn

	psn      uint32
	attempts int
	finished bool
	onWire   bool // A delayed packet refers to it, so it is never reused.

	// SRD and DC have no sequence numbers at the target, which remembers each request instead.
	outcome  *reply
	executed reply

	// On SRD each request is retried by itself.
	timer               *timer
	timeouts, notReadys uint8
}

// answered reports whether the reply to a request carries data.
func (r *request) answered() bool {
	return r.Op == driver.OpRead || r.Op == driver.OpFetchAdd || r.Op == driver.OpCompareSwap
}

// local reports whether a request stays within its own device.
func (r *request) local() bool {
	return r.Op == driver.OpBind || r.Op == driver.OpInvalidate || r.Op == driver.OpMarker
}

// A sendQueue implements [driver.SendQueue].
type sendQueue struct {
	qp     *qp
	cq     *cq
	ledger queue.Ledger

	// These are the poster's, who needs no lock until it commits.
	dest         driver.Dest
	batch, spare []*request

	queue fifo[*request] // that have not ended, oldest first; on SRD, only those that wait to be sent
	freed []*request
}

var errInlineWrite = fmt.Errorf("EFA has no inline writes: %w", errors.ErrUnsupported)

func (s *sendQueue) Address(dest driver.Dest) { s.dest = dest }

func (s *sendQueue) Post(given *driver.Request) error {
	if s.qp.kind == driver.SRD && len(given.Inline) > 0 && writes(given.Op) {
		return errInlineWrite
	}
	if err := s.ledger.Admit(given.Flags); err != nil {
		return err
	}
	var r *request
	if last := len(s.spare) - 1; last >= 0 {
		r, s.spare = s.spare[last], s.spare[:last]
	} else {
		r = new(request)
	}
	r.Request = driver.Request{
		ID: given.ID, Op: given.Op, Flags: given.Flags, Len: given.Len, Remote: given.Remote,
		Local: append(r.Local[:0], given.Local...), Inline: append(r.Inline[:0], given.Inline...),
		Imm: given.Imm, Operand: given.Operand, Swap: given.Swap, Bind: given.Bind,
	}
	r.dest, r.progress = s.dest, progress{}
	r.number = s.ledger.Add(queue.Entry{Flags: given.Flags})
	s.batch = append(s.batch, r)
	return nil
}

func (s *sendQueue) Commit() error {
	if len(s.batch) == 0 {
		return nil
	}
	q := s.qp
	defer q.f.lock().unlock()
	if err := s.cq.owe(len(s.batch)); err != nil {
		return err
	}
	s.ledger.Publish()
	for _, r := range s.batch {
		if q.nic.lost {
			break
		}
		if len(q.f.rules) > 0 && r.Op != driver.OpMarker {
			q.f.selectSend(q, r)
		}
		r.claim = q.nic.claim(q.pd, r.Local, r.answered())
		s.queue.push(r)
	}
	s.batch, s.spare, s.freed = s.batch[:0], append(s.spare, s.freed...), s.freed[:0]
	q.schedule()
	return nil
}

func (s *sendQueue) Abort() {
	s.ledger.Rollback()
	s.batch, s.spare = s.batch[:0], append(s.spare, s.batch...)
}

func (s *sendQueue) Posted() uint64   { return s.ledger.Posted() }
func (s *sendQueue) Outstanding() int { return s.ledger.Outstanding() }

func (s *sendQueue) Mark() error {
	if !s.ledger.NeedsMarker() {
		return nil
	}
	if err := s.Post(&driver.Request{Op: driver.OpMarker}); err != nil {
		return err
	}
	return s.Commit()
}

func (s *sendQueue) Freer() func() { return func() {} }

// retire frees the slots that a polled completion stands for. SRD completes in any order, so there it is just one.
func (s *sendQueue) retire(number uint64) {
	if s.qp.kind == driver.SRD {
		number = s.ledger.Oldest()
	}
	s.ledger.Pass(number)
}

func (s *sendQueue) recycle(r *request) {
	r.finished, r.claim, r.early = true, nil, nil
	if !r.onWire {
		s.freed = append(s.freed, r)
	}
}
