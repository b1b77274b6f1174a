package siw

import (
	"errors"
	"os"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

type sendQueue struct {
	ring     ring[abi.SiwSQE]
	headers  ring[header] // of the open batch, whose entries the kernel must not see before Commit
	ledger   queue.Ledger
	doorbell kernel.Prepared
	mappings queue.Mappings
	qp       *qp
	handed   latch.Counter // requests that the kernel can see
	taken    uint64        // those that it had taken when the QP stopped

	order order // the poller's
}

func newSendQueue(q *qp, depth int, m queue.Mappings, resp *abi.SiwUrespCreateQP) *sendQueue {
	s := &sendQueue{qp: q, mappings: m}
	s.ring = mapRing[abi.SiwSQE](&s.mappings, "send queue", resp.SQKey, resp.NumSQE, depth, 0)
	s.headers, s.order.outcomes = make([]header, len(s.ring)), make([]outcome, len(s.ring))
	s.ledger.Init(depth)
	return s
}

// zeroCopySize is the length from which TCP keeps the pages of an unsignalled request, and not a copy, until they are
// acknowledged (SENDPAGE_THRESH in the kernel's siw_qp_tx.c).
var zeroCopySize = uint32(os.Getpagesize())

// reported says whether the kernel is asked for a request's completion. A later completion frees the buffers of an
// unsignalled request, and the kernel gives one while a read is under way, or while TCP still needs the pages.
func reported(e queue.Entry) bool {
	return e.Flags&driver.Unsignaled == 0 || e.Op == driver.OpRead || e.Len >= zeroCopySize
}

var opcodes = [...]uint8{driver.OpSend: abi.SiwOpSend, driver.OpWrite: abi.SiwOpWrite, driver.OpRead: abi.SiwOpRead}

func (s *sendQueue) Post(r *driver.Request) error {
	if s.ledger.Room() < 2 {
		if err := s.ledger.Admit(r.Flags); err != nil {
			return err
		}
	}
	entry := queue.Entry{ID: r.ID, Len: r.Len, Op: r.Op, Flags: r.Flags}
	n := s.ledger.Add(entry)
	wqe := s.ring.at(n)
	wqe.ID, wqe.Raddr, wqe.RKey = n, r.Remote.Addr, r.Remote.Key

	var flags uint16
	if reported(entry) {
		flags |= abi.SiwWQESignalled
	}
	// A fenced read would stall the queue. It needs no fence, since the peer answers reads in order.
	if r.Flags&driver.Fence != 0 && r.Op != driver.OpRead {
		flags |= abi.SiwWQEReadFence
	}
	if len(r.Local) > 0 {
		putSGEs(&wqe.SGE, r.Local)
	} else if wqe.SGE[0] = (abi.SiwSGE{Length: r.Len}); r.Op != driver.OpRead {
		flags |= abi.SiwWQEInline
		copy(inlineRoom(wqe), r.Inline)
	}
	*s.headers.at(n) = wqeHeader(flags, max(len(r.Local), 1), opcodes[r.Op])
	return nil
}

func (s *sendQueue) Commit() (err error) {
	first, end := s.ledger.Posted(), s.ledger.Next()
	if first == end {
		return nil
	}
	s.ledger.Publish()
	if !s.qp.stopped.Load() {
		for n := first; n < end; n++ {
			s.headers.at(n).publish(&s.ring.at(n).Flags)
		}
		s.handed.Store(end)
		if err = s.doorbell.Send(); errors.Is(err, syscall.ENOTCONN) { // The connection is ending.
			err = s.qp.stop()
		}
	}
	s.qp.flushIfStopped(s.qp.sendCQ)
	return err
}

// countTaken returns how many requests the kernel has taken from the ring.
func (s *sendQueue) countTaken() uint64 {
	n := s.handed.Load()
	for n > s.ledger.Oldest() && wqeValid(s.ring.at(n-1)) {
		n--
	}
	return n
}

func (s *sendQueue) Address(driver.Dest) {}
func (s *sendQueue) Abort()              { s.ledger.Rollback() }
func (s *sendQueue) Posted() uint64      { return s.ledger.Posted() }
func (s *sendQueue) Outstanding() int    { return s.ledger.Outstanding() }

// Mark has nothing to do, since the flush in software ends unsignalled requests too.
func (s *sendQueue) Mark() error { return nil }

func (s *sendQueue) Freer() func() {
	mappings := s.mappings
	return mappings.Unmap
}
