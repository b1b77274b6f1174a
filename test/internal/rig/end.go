package rig

import (
	"math"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/uverbs"
)

// An End is a QP with its CQs and, after [Connect], its peer.
type End struct {
	*Host
	QP             *uverbs.QP
	SendCQ, RecvCQ *uverbs.CQ
	Peer           *End
	Dest           uverbs.Dest // of the peer, for UD and SRD

	Conn *rdmacm.Conn // on iWARP

	ping  *uverbs.MR
	pings uint64
}

// Connect makes two ends peers: UD and SRD ones by an address handle each. An
// absent AckTimeout is a long one, so that a stalled guest exhausts no retries.
func Connect(x, y *End, opts uverbs.ConnectOptions) {
	x.tb.Helper()
	if x.Dev.Attributes().IWARP {
		connectIWARP(x, y, opts)
		return
	}
	opts.AckTimeout = uverbs.Set(opts.AckTimeout.Or(time.Second))
	x.ConnectTo(y, opts)
	y.ConnectTo(x, opts)
}

// ConnectTo is one half of [Connect], with the options exactly as given.
func (e *End) ConnectTo(peer *End, opts uverbs.ConnectOptions) {
	e.tb.Helper()
	e.Peer = peer
	if !e.Datagram() {
		require.NoError(e.tb, e.QP.Connect(peer.Endpoint(), opts))
		return
	}
	require.NoError(e.tb, e.QP.Activate())
	e.Dest = e.DestOf(peer)
}

// Endpoint returns the QP's endpoint as a peer gets it, through its binary form.
func (e *End) Endpoint() (sent uverbs.Endpoint) {
	e.tb.Helper()
	own := Must(e.QP.Endpoint())(e.tb)
	require.NoError(e.tb, sent.UnmarshalBinary(Must(own.MarshalBinary())(e.tb)))
	return sent
}

// DestOf addresses a peer through a new address handle.
func (e *End) DestOf(peer *End) uverbs.Dest {
	e.tb.Helper()
	theirs := peer.Endpoint()
	path := theirs.Path()
	path.Source = e.Source
	return theirs.Dest(Must(e.PD.CreateAH(path))(e.tb))
}

// Datagram reports whether the QP is of type UD or SRD.
func (e *End) Datagram() bool {
	kind := e.QP.Config().Type
	return kind == uverbs.UD || kind == uverbs.SRD
}

// Room returns the size of a receive buffer for a payload of n bytes.
func (e *End) Room(n int) int {
	if e.QP.Config().Type == uverbs.UD {
		return n + uverbs.UDHeaderSize
	}
	return n
}

// State asks the device for the QP's state.
func (e *End) State() uverbs.QPState {
	e.tb.Helper()
	state, ok := Must(e.QP.Query())(e.tb).State.Get()
	require.True(e.tb, ok)
	return state
}

// Move changes the QP's state and nothing else.
func (e *End) Move(to uverbs.QPState) {
	e.tb.Helper()
	require.NoError(e.tb, e.QP.Modify(uverbs.QPAttr{State: uverbs.Set(to)}))
}

// Pause moves the QP to SQD, and waits until it has drained and may move on.
func (e *End) Pause() {
	e.tb.Helper()
	events := e.Events()
	require.NoError(e.tb, e.QP.Modify(uverbs.QPAttr{State: uverbs.Set(uverbs.StateSQD), NotifyDrained: true}))
	require.Same(e.tb, e.QP, AwaitEvent(e.tb, events, uverbs.EventQPSendDrained).QP)
}

// Begin opens a batch, addressed to the peer if it must be.
func (e *End) Begin() uverbs.Batch {
	b := e.QP.Begin()
	if e.Dest.AH != nil {
		b.To(e.Dest)
	}
	return b
}

// Try commits the batch that build fills.
func (e *End) Try(build func(uverbs.Batch)) error {
	b := e.Begin()
	defer b.Abort()
	build(b)
	return b.Commit()
}

// Post is Try for a batch that must be accepted.
func (e *End) Post(build func(uverbs.Batch)) {
	e.tb.Helper()
	require.NoError(e.tb, e.Try(build))
}

// Do posts a batch and waits for its one completion, which must be a success.
func (e *End) Do(build func(uverbs.Batch)) *uverbs.Completion {
	e.tb.Helper()
	e.Post(build)
	return &Succeeded(e.tb, e.SendCQ, 1)[0]
}

// Recv posts a receive, to the QP's SRQ if it has one.
func (e *End) Recv(id uint64, bufs ...uverbs.Local) {
	e.tb.Helper()
	post := e.QP.PostRecv
	if srq := e.QP.Config().SRQ; srq != nil {
		post = srq.PostRecv
	}
	require.NoError(e.tb, post(id, bufs...))
}

// Inbox posts a receive with room for a payload of n bytes, in new memory.
func (e *End) Inbox(id uint64, n int) *uverbs.MR {
	e.tb.Helper()
	mr := e.Alloc(e.Room(n), 0)
	e.Recv(id, mr.Local())
	return mr
}

// Sent requires the next completion of the send queue to be that success.
func (e *End) Sent(id uint64, op uverbs.Op) *uverbs.Completion {
	e.tb.Helper()
	return e.next(e.SendCQ, id, op, uverbs.StatusSuccess)
}

// Received requires the next completion of the receive queue to be that message.
func (e *End) Received(id uint64) *uverbs.Completion {
	e.tb.Helper()
	return e.next(e.RecvCQ, id, uverbs.OpRecv, uverbs.StatusSuccess)
}

// Notified is Received for a receive that a WriteImm used up.
func (e *End) Notified(id uint64) *uverbs.Completion {
	e.tb.Helper()
	return e.next(e.RecvCQ, id, uverbs.OpRecvWriteImm, uverbs.StatusSuccess)
}

// Failed requires the next completion of op's queue to be that request, with
// one of the statuses.
func (e *End) Failed(id uint64, op uverbs.Op, statuses ...uverbs.Status) *uverbs.Completion {
	e.tb.Helper()
	if op.IsRecv() {
		return e.next(e.RecvCQ, id, op, statuses...)
	}
	return e.next(e.SendCQ, id, op, statuses...)
}

func (e *End) next(cq *uverbs.CQ, id uint64, op uverbs.Op, statuses ...uverbs.Status) *uverbs.Completion {
	e.tb.Helper()
	c := &Take(e.tb, cq, 1)[0]
	if c.ID() != id || c.Op() != op || c.QP() != e.QP.Number() || !slices.Contains(statuses, c.Status()) {
		e.tb.Fatalf("want %s %d on QP %d: %v, and got %v (%v)", op, id, e.QP.Number(), statuses, c, c.Err())
	}
	return c
}

// Ping passes one message to the peer. That shows that the pair works, that
// nothing else was posted to this send queue or the peer's receive queue, and
// that their CQs held nothing.
func (e *End) Ping() {
	e.tb.Helper()
	const size = 16
	peer := e.Peer
	if peer.ping == nil {
		peer.ping = peer.Alloc(peer.Room(size), 0)
	}
	e.pings++
	id := math.MaxUint64 - e.pings
	message := Pattern(id, size)
	peer.Recv(id, peer.ping.Local())
	e.Post(func(b uverbs.Batch) { b.SendInline(id, 0, message) })
	e.Sent(id, uverbs.OpSend)
	Same(e.tb, message, peer.Received(id).Payload(peer.ping.Bytes()))
	Quiet(e.tb, e.SendCQ, peer.RecvCQ)
}
