package uverbs

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/goverbs/goverbs/internal/driver"
)

// QueueStats describe a send queue or a receive queue at one moment. Nothing is counted for them on the data path: they
// come from what the queue keeps anyway. A reset starts them again.
type QueueStats struct {
	Depth       int
	Outstanding int // work requests that hold a slot: neither their completion nor a later one has been polled
	Free        int // slots

	Posted    uint64
	Completed uint64 // with the failed and the unsignalled
	Failed    uint64 // with the flushed
}

func statsOf(q driver.Counter, depth int, failed *atomic.Uint64) QueueStats {
	if depth == 0 {
		return QueueStats{}
	}
	// The counts can move between the two reads. In this order, no request is taken for completed too early.
	posted := q.Posted()
	outstanding := min(max(q.Outstanding(), 0), depth)
	return QueueStats{
		Depth: depth, Outstanding: outstanding, Free: depth - outstanding,
		Posted: posted, Completed: posted - min(uint64(outstanding), posted), Failed: failed.Load(),
	}
}

// String puts the statistics in one line.
func (s QueueStats) String() string {
	return fmt.Sprintf("%d of %d outstanding, %d posted, %d completed, %d failed", s.Outstanding, s.Depth, s.Posted,
		s.Completed, s.Failed)
}

// QPStats describe a QP at one moment.
type QPStats struct {
	State      QPState // as last known; [QP.Query] asks the device
	Peer       Peer
	Send, Recv QueueStats // zero for a queue that the QP lacks
}

// Stats describes the QP. It takes no lock and makes no system call, and works after a failure or Close.
func (qp *QP) Stats() QPStats {
	state := qp.knownState()
	if qp.Err() != nil && state != StateReset {
		state = StateError
	}
	return QPStats{
		State: state, Peer: qp.health.knownPeer(),
		Send: statsOf(qp.sender.ring, qp.config.SendDepth, &qp.health.failedSends),
		Recv: statsOf(qp.receiver.ring, qp.config.RecvDepth, &qp.receiver.failures),
	}
}

// Stats describes the SRQ, as [QP.Stats] does a QP.
func (srq *SRQ) Stats() QueueStats {
	return statsOf(srq.handle, int(srq.depth.Load()), &srq.receiver.failures)
}

// CQStats describe a CQ at one moment.
type CQStats struct {
	Depth   int
	Waiting int // completion queue entries that Poll would return
	Free    int // entries that can come before it overruns
	Waiters int // goroutines that sleep in Wait
	Overrun bool

	// These are the sums over the open QPs' own queues that report here.
	Outstanding       int
	Posted, Completed uint64

	Failed uint64 // completions that were not a success, since the CQ was made
}

// Stats describes the CQ. It holds up Poll for a time that grows with the number of QPs and of waiting entries.
// After Close it returns zeros.
func (cq *CQ) Stats() CQStats {
	t := cq.lock.Lock()
	if t == 0 {
		return CQStats{}
	}
	inRing := cq.ring.Waiting()
	stats := CQStats{
		Depth: cq.Depth(), Waiting: inRing + cq.backlog.len(), Free: max(cq.Depth()-inRing, 0),
		Overrun: cq.spoiled.Load(), Failed: cq.failures,
	}
	qps := slices.Collect(maps.Values(cq.qps))
	cq.lock.Unlock(t)

	stats.Waiters = cq.waiters.count()
	for _, qp := range qps {
		of := qp.Stats()
		if qp.config.SendCQ == cq {
			stats.add(of.Send)
		}
		if qp.config.RecvCQ == cq {
			stats.add(of.Recv)
		}
	}
	return stats
}

func (s *CQStats) add(q QueueStats) {
	s.Outstanding += q.Outstanding
	s.Posted += q.Posted
	s.Completed += q.Completed
}
