package closerace

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/netip"
	"runtime"

	"github.com/goverbs/goverbs/uverbs"
)

type qp = *uverbs.QP

func qpSubjects() []racer {
	return []racer{qpSubject(), datagramSubject(), rawSubject(), ahSubject(), flowSubject()}
}

func qpSubject() racer {
	calls := map[string]Call[qp]{
		"QP.PostRecv":       postRecv[qp],
		"QP.PostRecv empty": postEmptyRecv[qp],
		"QP.PostRecvs":      postRecvs[qp],
		"QP.Reset":          func(_ *Scene, q qp) error { return q.Reset() },
		"QP.Connect":        reconnect,
		"QP.Activate": func(_ *Scene, q qp) error {
			return Tolerate(q.Activate(), uverbs.ErrState, uverbs.ErrInvalid)
		},
		"QP.ActivateWith": func(_ *Scene, q qp) error {
			return Tolerate(q.ActivateWith(uverbs.ConnectOptions{}), uverbs.ErrState, uverbs.ErrInvalid)
		},
		"QP.Modify": func(_ *Scene, q qp) error {
			return q.Modify(uverbs.QPAttr{State: uverbs.Set(uverbs.StateReset)})
		},
		"QP.Err":  func(_ *Scene, q qp) error { return cmp.Or(Tolerate(q.Err(), uverbs.ErrQPFailed), ErrNone) },
		"QP.Fail": func(_ *Scene, q qp) error { return q.Fail(io.EOF) },
		"QP.Drain": func(s *Scene, q qp) error {
			ctx, cancel := context.WithCancel(s.Context)
			cancel() // A pretended device never flushes.
			return cmp.Or(Tolerate(postRecv(s, q), uverbs.ErrQPFailed),
				Tolerate(errorOf(q.Drain(ctx)), context.Canceled))
		},
		"CQ.Poll": func(s *Scene, _ qp) error { return cmp.Or(errorOf(s.CQ.Poll(completions())), send(s, nil)) },
	}
	maps.Copy(calls, batchCalls())
	for name, request := range requests() {
		calls[name] = func(s *Scene, _ qp) error { return s.post(func(b uverbs.Batch) { request(s, b) }) }
	}
	return Subject[qp]{
		Name: "QP", Calls: calls,
		Make: func(s *Scene) (qp, io.Closer) {
			if s.has(uverbs.FeatureWindows) {
				s.window = kept(s.PD.AllocMW(uverbs.MWType1))(s)
			}
			return s.loop(s.reliable()), s.qp
		},
	}
}

// reconnect may find that the other caller was first.
func reconnect(s *Scene, q qp) error {
	return Tolerate(cmp.Or(q.Reset(), s.bringUp()), uverbs.ErrState)
}

func send(s *Scene, _ qp) error { return s.post(func(b uverbs.Batch) { b.Send(1, 0, s.frame()) }) }

// batchCalls are the ways in which a batch can meet Close.
func batchCalls() map[string]Call[qp] {
	return map[string]Call[qp]{
		"QP.Begin": func(_ *Scene, q qp) error { return q.Begin().Commit() },
		"Batch.Abort": func(s *Scene, _ qp) error {
			b := s.begin()
			b.Send(1, 0, s.frame())
			b.Abort()
			return ErrNone
		},
		"Batch.Commit after a pause": func(s *Scene, _ qp) error {
			return s.post(func(b uverbs.Batch) {
				b.Send(1, 0, s.frame())
				runtime.Gosched()
				b.Send(2, 0, s.frame())
			})
		},
		"Batch.Commit after its own Close": func(s *Scene, q qp) error {
			b := s.begin()
			err := q.Close()
			b.Send(1, 0, s.frame())
			return cmp.Or(err, wantClosed(b.Commit()))
		},
		"QP.Reset behind a batch": func(s *Scene, q qp) error {
			b := s.begin()
			runtime.Gosched()
			b.Abort()
			return q.Reset()
		},
	}
}

// wantClosed is for a call that fails even when nothing races it.
func wantClosed(err error) error {
	return cmp.Or(Tolerate(err, uverbs.ErrClosed), errWorksAfterClose)
}

func requests() map[string]func(*Scene, uverbs.Batch) {
	type batch = uverbs.Batch
	data := []byte("data")
	there := func(s *Scene) uverbs.Remote { return s.MR.Remote().Section(1024, 8) }
	return map[string]func(*Scene, batch){
		"Batch.Send":           func(s *Scene, b batch) { b.Send(1, 0, s.word()) },
		"Batch.SendImm":        func(s *Scene, b batch) { b.SendImm(1, 7, 0, s.word()) },
		"Batch.SendInline":     func(_ *Scene, b batch) { b.SendInline(1, 0, data) },
		"Batch.SendImmInline":  func(_ *Scene, b batch) { b.SendImmInline(1, 7, 0, data) },
		"Batch.SendInvalidate": func(s *Scene, b batch) { b.SendInvalidate(1, 0, 0, s.word()) },
		"Batch.Write":          func(s *Scene, b batch) { b.Write(1, there(s), 0, s.word()) },
		"Batch.WriteImm":       func(s *Scene, b batch) { b.WriteImm(1, there(s), 7, 0, s.word()) },
		"Batch.WriteInline":    func(s *Scene, b batch) { b.WriteInline(1, there(s), 0, data) },
		"Batch.WriteImmInline": func(s *Scene, b batch) { b.WriteImmInline(1, there(s), 7, 0, data) },
		"Batch.Read":           func(s *Scene, b batch) { b.Read(1, there(s), 0, s.word()) },
		"Batch.FetchAdd":       func(s *Scene, b batch) { b.FetchAdd(1, there(s), 1, 0, s.word()) },
		"Batch.CompareSwap":    func(s *Scene, b batch) { b.CompareSwap(1, there(s), 0, 1, 0, s.word()) },
		"Batch.AtomicWrite":    func(s *Scene, b batch) { b.AtomicWrite(1, there(s), 1, 0) },
		"Batch.Flush":          func(s *Scene, b batch) { b.Flush(1, there(s), uverbs.FlushOptions{}, 0) },
		"Batch.Bind":           func(s *Scene, b batch) { b.Bind(1, s.window, s.word(), uverbs.AccessRemoteRead, 0) },
		"Batch.Invalidate":     func(_ *Scene, b batch) { b.Invalidate(1, 0, 0) },
	}
}

func datagramSubject() racer {
	group := uverbs.Path{GID: netip.MustParseAddr("239.1.2.3"), LID: 0xc001}
	visit := func(_ *Scene, q qp) error {
		if err := q.Join(group); err != nil {
			return err
		}
		return Tolerate(q.Leave(group), uverbs.ErrInvalid) // The other caller may have left first.
	}
	return Subject[qp]{
		Name: "UD", Partial: true, Needs: uverbs.FeatureUD,
		Make: func(s *Scene) (qp, io.Closer) { return s.loop(uverbs.UD), s.qp },
		Calls: map[string]Call[qp]{
			"Batch.To":    send,
			"QP.Activate": reconnect,
			"QP.Join":     func(_ *Scene, q qp) error { return q.Join(group) },
			"QP.Leave":    visit,
			"QP.ReplyPath": func(_ *Scene, q qp) error {
				return Tolerate(errorOf(q.ReplyPath(new(uverbs.Completion), nil)), uverbs.ErrInvalid)
			},
		},
	}
}

func rawSubject() racer {
	return Subject[qp]{
		Name: "RawPacket", Partial: true, Needs: uverbs.FeatureRawPacket,
		Make: func(s *Scene) (qp, io.Closer) { return s.loop(uverbs.RawPacket), s.qp },
		Calls: map[string]Call[qp]{
			"Batch.Send":    send,
			"QP.PostRecv":   postRecv[qp],
			"QP.CreateFlow": func(_ *Scene, q qp) error { return discard(q.CreateFlow(uverbs.FlowRule{})) },
			"Batch.SendTSO": func(s *Scene, _ qp) error {
				return s.post(func(b uverbs.Batch) { b.SendTSO(1, tcpHeader(), 32, 0, s.frame()) })
			},
		},
	}
}

const tcpHeaderSize = 14 + 20 + 20

// tcpHeader returns the least that a card takes for Ethernet, IPv4 and TCP.
func tcpHeader() []byte {
	return []byte{12: 0x08, 14: 0x45, 23: byte(uverbs.TCP), 46: 0x50, tcpHeaderSize - 1: 0}
}

func ahSubject() racer {
	type ah = *uverbs.AH
	return Subject[ah]{
		Name: "AH", Needs: uverbs.FeatureUD,
		Make: func(s *Scene) (ah, io.Closer) {
			s.loop(uverbs.UD)
			return s.dest.AH, s.dest.AH
		},
		Calls: map[string]Call[ah]{
			"Batch.To":            func(s *Scene, _ ah) error { return send(s, nil) },
			"Completion.SentFrom": func(_ *Scene, a ah) error { return none(new(uverbs.Completion).SentFrom(a)) },
		},
	}
}

func flowSubject() racer {
	return Subject[*uverbs.Flow]{
		Name: "Flow", Needs: uverbs.FeatureRawPacket | uverbs.FeatureFlowSteering,
		Make: func(s *Scene) (*uverbs.Flow, io.Closer) {
			return itself(s.loop(uverbs.RawPacket).CreateFlow(uverbs.FlowRule{}))(s)
		},
	}
}
