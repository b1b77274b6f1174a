package oracle

import (
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

// A Kind is a type of QP, and whether it receives into an SRQ.
type Kind struct {
	Type   uverbs.QPType
	Shared bool
}

// A QP is a queue pair of each library.
type QP struct {
	Kind
	Pair[*verbs.QP, *uverbs.QP]
	Objects Both[*pretend.Object]

	Transport      Transport
	Config         uverbs.QPConfig // ours
	SendCQ, RecvCQ *CQ
	SRQ            *SRQ

	domain   *uverbs.XRCDomain
	sends    []sent // until a completion frees their slots
	receives int    // likewise
}

type sent struct {
	id        uint64
	signalled bool
}

// CanSend reports whether the QP has a send queue.
func (q *QP) CanSend() bool { return q.Transport.Opcodes != nil }

func (q *QP) hasRecvQueue() bool {
	return q.CanSend() && !q.Shared && q.Type != uverbs.XRCSend && q.Type != uverbs.DCInitiator
}

// An SRQ is a shared receive queue of each library.
type SRQ struct {
	Pair[*verbs.SRQ, *uverbs.SRQ]
	Objects Both[*pretend.Object]

	depth, sges int
	receives    int // until they are polled
}

// addSRQ adds one for XRC if it is given a domain.
func (t *Twin) addSRQ(domain *uverbs.XRCDomain, q *CQ) *SRQ {
	s := &SRQ{depth: t.within(t.Sizes.RecvDepth), sges: t.within(t.Sizes.RecvSGEs)}
	cfg := uverbs.SRQConfig{MaxSGE: s.sges}
	var xrcCQ *verbs.CQ
	if domain != nil {
		cfg.Domain, cfg.CQ, xrcCQ = domain, q.Ours, q.Theirs
	}
	s.Theirs = t.Devices.Theirs.CreateSRQ(s.depth, s.sges, xrcCQ)
	if t.FullAlike {
		s.depth = s.Theirs.Depth
	}
	cfg.Depth = s.depth
	var err error
	s.Ours, err = t.pd.CreateSRQ(cfg)
	require.NoError(t.TB, err)
	s.Objects = t.newest(pretend.CreateSRQ)
	t.SRQs = append(t.SRQs, s)
	return s
}

func (t *Twin) addQP(k Kind) {
	q := &QP{Kind: k, Transport: t.Transports[k.Type], SendCQ: Pick(t.Random, t.CQs), RecvCQ: Pick(t.Random, t.CQs)}
	q.Config.Type = k.Type
	theirs := verbs.QPConfig{
		Type: q.Transport.Name, SendCQ: q.SendCQ.Theirs, RecvCQ: q.RecvCQ.Theirs, Built: q.Transport.Built,
	}
	if q.CanSend() {
		q.Config.SendCQ = q.SendCQ.Ours
		theirs.SendDepth, theirs.SendSGEs = t.within(t.Sizes.SendDepth), t.within(t.Sizes.SendSGEs)
		theirs.Inline = t.within(t.Sizes.Inline)
	}
	t.planReceiving(q, &theirs)
	t.cards.Plan(q, &theirs)
	q.Theirs = t.Devices.Theirs.CreateQP(theirs)
	t.createOurs(q, theirs)
	q.Objects = t.newest(pretend.CreateQP)
	t.activate(q)
	t.QPs = append(t.QPs, q)
}

func (t *Twin) planReceiving(q *QP, theirs *verbs.QPConfig) {
	switch {
	case q.Type == uverbs.XRCRecv:
		var err error
		q.domain, err = t.Devices.Ours.OpenXRCDomain(nil)
		require.NoError(t.TB, err)
		q.SRQ, theirs.SendCQ, theirs.RecvCQ = t.addSRQ(q.domain, q.RecvCQ), nil, nil
	case q.Shared:
		q.SRQ = t.addSRQ(nil, nil)
		q.Config.RecvCQ, q.Config.SRQ, theirs.SRQ = q.RecvCQ.Ours, q.SRQ.Ours, q.SRQ.Theirs
	case q.hasRecvQueue():
		q.Config.RecvCQ = q.RecvCQ.Ours
		theirs.RecvDepth, theirs.RecvSGEs = t.within(t.Sizes.RecvDepth), t.within(t.Sizes.RecvSGEs)
	}
}

// createOurs asks for the sizes that the C library was asked for.
func (t *Twin) createOurs(q *QP, asked verbs.QPConfig) {
	depths, c := asked, &q.Config
	if t.FullAlike {
		depths = q.Theirs.Granted
	}
	if q.CanSend() {
		c.SendDepth, c.MaxSendSGE = depths.SendDepth, asked.SendSGEs
		c.MaxInline, c.MaxTSOHeader = asked.Inline, asked.TSOHeader
	}
	if q.hasRecvQueue() {
		c.RecvDepth, c.MaxRecvSGE = depths.RecvDepth, asked.RecvSGEs
	}
	create := t.pd.CreateQP
	if q.domain != nil {
		create = q.domain.CreateQP
	}
	var err error
	q.Ours, err = create(q.Config)
	require.NoError(t.TB, err)
}

// activate takes both QPs as far as their type goes. Theirs gets the path MTU and the PSN that we chose.
func (t *Twin) activate(q *QP) {
	t.kernel.Activate(q.Ours)
	chosen := q.Objects.Ours.QP
	q.Theirs.Enter(verbs.Init)
	q.Theirs.Receive(chosen.MTU)
	if q.CanSend() {
		q.Theirs.Send(chosen.SendPSN)
	}
}

// Reset starts a QP afresh, with requests outstanding. The cards must then forget those.
func (t *Twin) Reset(q *QP) error {
	if err := errors.Join(t.Drain(q.SendCQ), t.Drain(q.RecvCQ), q.Ours.Reset()); err != nil {
		return err
	}
	q.Theirs.Enter(verbs.Reset)
	t.activate(q)
	q.sends, q.receives = nil, 0
	t.Tally.Note(ResetQP)
	return t.comparePayloads()
}
