package mlx5

import (
	"errors"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

// A recvQueue is a QP's own or an SRQ.
type recvQueue struct {
	theirs interface {
		PostRecv(uint64, ...verbs.SGE) error
	}
	ours interface {
		PostRecv(uint64, ...uverbs.Local) error
		PostRecvs([]uverbs.Recv) error
	}
	depth, sges int
	posted      *int

	// On an SRQ, libmlx5 posts an empty buffer as one of 2 GiB.
	allowEmpty bool
}

func (q *twinQP) recvQueue() recvQueue {
	if s := q.srq; s != nil {
		return recvQueue{s.theirs, s.ours, s.theirs.Depth, s.sges, &s.receives, false}
	}
	return recvQueue{q.theirs, q.ours, q.config.RecvDepth, q.config.MaxRecvSGE, &q.receives, true}
}

// receive posts receives with both libraries, or finds both full.
func (t *twin) receive(q *twinQP) error {
	var err error
	rq := q.recvQueue()
	switch room := rq.depth - *rq.posted; {
	case room == 0:
		t.tally.note(fullRecvQueue)
		err = bothFull(t.postList(rq))
	case t.oneIn(2):
		t.count(rq, 1)
		err = errors.Join(t.postList(rq))
	default:
		err = t.postMany(rq, t.between(1, min(room, maxBatch)))
	}
	return errors.Join(err, t.compareReceives(q))
}

func (t *twin) count(rq recvQueue, n int) {
	*rq.posted += n
	t.tally.receives += n
}

func (t *twin) postList(rq recvQueue) (theirs, ours error) {
	id, sges := t.rng.Uint64(), t.sections(0, regionSize, rq.sges, rq.allowEmpty)
	return rq.theirs.PostRecv(id, sges...), rq.ours.PostRecv(id, t.locals(sges)...)
}

func (t *twin) postMany(rq recvQueue, n int) (err error) {
	t.count(rq, n)
	ours := make([]uverbs.Recv, n)
	for i := range ours {
		id, sge := t.rng.Uint64(), t.section(t.between(1, regionSize))
		ours[i] = uverbs.Recv{ID: id, Buf: t.local(sge)}
		err = errors.Join(err, rq.theirs.PostRecv(id, sge))
	}
	return errors.Join(err, rq.ours.PostRecvs(ours))
}
