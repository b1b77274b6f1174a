package mlx5

import (
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

// A kind is a type of QP, and whether it receives into an SRQ.
type kind struct {
	uverbs.QPType
	shared bool
}

// A transport is what libmlx5 calls a type of QP, and what that can send.
type transport struct {
	name    verbs.QPType
	opcodes []verbs.Opcode
}

var (
	datagrams  = []verbs.Opcode{verbs.Send, verbs.SendImm}
	unreliable = []verbs.Opcode{verbs.Send, verbs.SendImm, verbs.Write, verbs.WriteImm, verbs.Bind, verbs.Invalidate}
	dynamic    = []verbs.Opcode{verbs.Send, verbs.SendImm, verbs.Write, verbs.WriteImm, verbs.Read, verbs.FetchAdd, verbs.CompareSwap}
	reliable   = append([]verbs.Opcode{verbs.SendInvalidate, verbs.Bind, verbs.Invalidate}, dynamic...)

	transports = map[uverbs.QPType]transport{
		uverbs.RC:          {verbs.RC, reliable},
		uverbs.UC:          {verbs.UC, unreliable},
		uverbs.UD:          {verbs.UD, datagrams},
		uverbs.XRCSend:     {verbs.XRCSend, reliable},
		uverbs.XRCRecv:     {verbs.XRCRecv, nil},
		uverbs.DCInitiator: {verbs.Vendor, dynamic},
		uverbs.DCTarget:    {verbs.Vendor, nil},
		uverbs.RawPacket:   {verbs.RawPacket, []verbs.Opcode{verbs.Send, verbs.TSO}},
	}
)

func (k kind) canSend() bool { return transports[k.QPType].opcodes != nil }

func (k kind) hasRecvQueue() bool {
	return k.canSend() && !k.shared && k.QPType != uverbs.XRCSend && k.QPType != uverbs.DCInitiator
}

type twinQP struct {
	kind
	pair[*verbs.QP, *uverbs.QP]
	device         both[*qp]
	config         uverbs.QPConfig
	sendCQ, recvCQ *twinCQ
	srq            *twinSRQ
	domain         *uverbs.XRCDomain

	unfetched []uint32 // the length of each request that the device has yet to fetch
	sends     []sent   // until a completion frees their slots
	receives  int      // likewise
	owesFence bool     // the last request changed a window
}

type sent struct {
	id        uint64
	signalled bool
}

type twinSRQ struct {
	pair[*verbs.SRQ, *uverbs.SRQ]
	device both[*srq]
	sges   int

	receives int            // until they are polled
	taken    []both[uint16] // by the device, which completes them in any order
}

// addSRQ adds one for XRC if it is given a domain.
func (t *twin) addSRQ(domain *uverbs.XRCDomain, q *twinCQ) *twinSRQ {
	s := &twinSRQ{sges: t.between(1, 9)}
	cfg := uverbs.SRQConfig{MaxSGE: s.sges}
	var xrcCQ *verbs.CQ
	if domain != nil {
		cfg.Domain, cfg.CQ, xrcCQ = domain, q.ours, q.theirs
	}
	s.theirs = t.theirs.CreateSRQ(t.between(1, 40), s.sges, xrcCQ)
	cfg.Depth = s.theirs.Depth
	var err error
	s.ours, err = t.pd.CreateSRQ(cfg)
	require.NoError(t.tb, err)
	s.device = both[*srq]{t.cards.theirs.newestSRQ(), t.cards.ours.newestSRQ()}
	t.srqs = append(t.srqs, s)
	return s
}

func (t *twin) addQP(k kind) {
	q := &twinQP{kind: k, sendCQ: pick(t, t.cqs), recvCQ: pick(t, t.cqs), config: uverbs.QPConfig{Type: k.QPType}}
	theirs := verbs.QPConfig{Type: transports[k.QPType].name, SendCQ: q.sendCQ.theirs, RecvCQ: q.recvCQ.theirs}
	t.planSending(q, &theirs)
	t.planReceiving(q, &theirs)

	// libmlx5 rounds the depths up, and we keep to them. Asked for what
	// libmlx5 grants, both are full at the same request.
	q.theirs = t.theirs.CreateQP(theirs)
	if k.canSend() {
		q.config.SendDepth = q.theirs.Granted.SendDepth
	}
	if k.hasRecvQueue() {
		q.config.RecvDepth = q.theirs.Granted.RecvDepth
	}
	create := t.pd.CreateQP
	if q.domain != nil {
		create = q.domain.CreateQP
	}
	var err error
	q.ours, err = create(q.config)
	require.NoError(t.tb, err)
	q.device = both[*qp]{t.cards.theirs.newestQP(), t.cards.ours.newestQP()}
	t.activate(q)
	t.qps = append(t.qps, q)
}

func (t *twin) planSending(q *twinQP, theirs *verbs.QPConfig) {
	if !q.canSend() {
		return
	}
	theirs.SendDepth, theirs.SendSGEs, theirs.Inline = t.between(2, 24), t.between(1, 12), t.between(linkHeaderSize, 400)
	switch q.QPType {
	case uverbs.RawPacket:
		theirs.TSOHeader = t.between(minTSOHeader, 150)
	case uverbs.DCInitiator:
		asDCInitiator(t.theirs, theirs)
		theirs.Built = reliable // the ring has room for what we could send
	default:
	}
	c := &q.config
	c.SendCQ, c.MaxSendSGE, c.MaxInline, c.MaxTSOHeader = q.sendCQ.ours, theirs.SendSGEs, theirs.Inline, theirs.TSOHeader
}

func (t *twin) planReceiving(q *twinQP, theirs *verbs.QPConfig) {
	c := &q.config
	switch {
	case q.QPType == uverbs.XRCRecv:
		var err error
		q.domain, err = t.ours.OpenXRCDomain(nil)
		require.NoError(t.tb, err)
		q.srq, theirs.SendCQ, theirs.RecvCQ = t.addSRQ(q.domain, q.recvCQ), nil, nil
	case q.shared:
		q.srq = t.addSRQ(nil, nil)
		c.RecvCQ, c.SRQ, theirs.SRQ = q.recvCQ.ours, q.srq.ours, q.srq.theirs
	case q.hasRecvQueue():
		theirs.RecvDepth, theirs.RecvSGEs = t.between(1, 40), t.between(1, 9)
		c.RecvCQ, c.MaxRecvSGE = q.recvCQ.ours, theirs.RecvSGEs
	}
	if q.QPType == uverbs.DCTarget {
		c.DCKey = t.rng.Uint64()
		asDCTarget(t.theirs, theirs, c.DCKey)
	}
}

// activate takes both QPs as far as their type goes.
func (t *twin) activate(q *twinQP) {
	q.theirs.Enter(verbs.Init, verbs.RTR)
	if q.canSend() {
		q.theirs.Enter(verbs.RTS)
	}
	t.kernel.Activate(q.ours)
}
