package closerace

import (
	"io"
	"time"

	"github.com/goverbs/goverbs/uverbs"
)

func queueSubjects() []racer {
	noSpin := uverbs.Set(time.Duration(0)) // Close should find waiters asleep, too.
	return []racer{
		cqSubject("CQ", uverbs.CQConfig{}),
		cqSubject("SleepingCQ", uverbs.CQConfig{Spin: noSpin}),
		cqSubject("PollOnlyCQ", uverbs.CQConfig{Spin: noSpin, PollOnly: true}),
		srqSubject(),
	}
}

func completions() []uverbs.Completion { return make([]uverbs.Completion, 4) }

func cqSubject(name string, cfg uverbs.CQConfig) racer {
	type cq = *uverbs.CQ
	return Subject[cq]{
		Name: name,
		Make: func(s *Scene) (cq, io.Closer) { return itself(s.Device.CreateCQ(cfg))(s) },
		Calls: map[string]Call[cq]{
			"CQ.Poll": func(_ *Scene, q cq) error { return errorOf(q.Poll(completions())) },
			"CQ.Wait": func(s *Scene, q cq) error { return errorOf(q.Wait(s.Context, completions())) },
			"CQ.WaitSolicited": func(s *Scene, q cq) error {
				return errorOf(q.WaitSolicited(s.Context, completions()))
			},
			"CQ.Next":     func(s *Scene, q cq) error { return errorOf(q.Next(s.Context)) },
			"CQ.Resize":   func(_ *Scene, q cq) error { return q.Resize(queueDepth) },
			"CQ.Moderate": func(_ *Scene, q cq) error { return q.Moderate(0, 0) },
			"CQ.Ready": func(s *Scene, q cq) error {
				select {
				case <-q.Ready():
				case <-s.Context.Done():
				}
				return errorOf(q.Poll(completions()))
			},
			"PD.CreateQP": func(s *Scene, q cq) error {
				return discard(s.PD.CreateQP(uverbs.QPConfig{Type: s.reliable(), SendCQ: q}))
			},
		},
	}
}

// A receiver is a QP or an SRQ.
type receiver interface {
	PostRecv(id uint64, bufs ...uverbs.Local) error
	PostRecvs(recvs []uverbs.Recv) error
}

func postRecv[T receiver](s *Scene, r T) error { return r.PostRecv(1, s.frame()) }

func postEmptyRecv[T receiver](_ *Scene, r T) error { return r.PostRecv(1) }

func postRecvs[T receiver](s *Scene, r T) error {
	return r.PostRecvs([]uverbs.Recv{{ID: 1, Buf: s.frame()}, {ID: 2, Buf: s.frame()}})
}

func srqSubject() racer {
	type srq = *uverbs.SRQ
	const depth = 256
	return Subject[srq]{
		Name: "SRQ", Needs: uverbs.FeatureSRQ,
		Make: func(s *Scene) (srq, io.Closer) { return itself(s.PD.CreateSRQ(uverbs.SRQConfig{Depth: depth}))(s) },
		Calls: map[string]Call[srq]{
			"SRQ.PostRecv":       postRecv[srq],
			"SRQ.PostRecv empty": postEmptyRecv[srq],
			"SRQ.PostRecvs":      postRecvs[srq],
			"SRQ.SetLimit":       func(_ *Scene, q srq) error { return q.SetLimit(0) },
			"SRQ.Resize":         func(_ *Scene, q srq) error { return q.Resize(depth) },
			"PD.CreateQP": func(s *Scene, q srq) error {
				return discard(s.PD.CreateQP(uverbs.QPConfig{SendCQ: s.CQ, SRQ: q}))
			},
		},
	}
}
