package rdmanet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/goverbs/goverbs/internal/rsocket"
	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/uverbs"
)

// link is the verbs objects under one stream. It implements [rsocket.Link].
type link struct {
	dev        *device
	pd         *uverbs.PD // its own, so that no other peer can use its key
	cq         *uverbs.CQ
	qp         *uverbs.QP
	send, recv *uverbs.MR
	cm         *rdmacm.Conn // once there is one
	mailbox    *mailbox     // on iWARP

	inline, maxMessage int // the device's limits, in bytes

	completions [rsocket.PollBatch]uverbs.Completion
}

func (l *link) memory() rsocket.Memory {
	remote := l.recv.Remote()
	return rsocket.Memory{Send: l.send.Bytes(), Recv: l.recv.Bytes(), Addr: remote.Addr(), Key: uint32(remote.Key())}
}

func (l *link) params() rdmacm.Params {
	return rdmacm.Params{PrivateData: l.memory().Hello().Marshal(), MaxReads: uverbs.Set(l.reads())}
}

// reads returns how many the link has in flight, either way.
func (l *link) reads() int {
	if l.mailbox != nil {
		return 1
	}
	return 0
}

func (l *link) start(peer rsocket.Hello, opts Options) *Conn {
	route := l.cm.Route()
	if l.mailbox != nil {
		l.mailbox.readable = uverbs.NewRemote(peer.First.Addr, 1, uverbs.RemoteKey(peer.First.Key))
	}
	return &Conn{
		stream: rsocket.New(l, l.memory(), peer, rsocket.Options{
			KeepAlive: opts.KeepAlive, Linger: opts.Linger, MaxMessage: l.maxMessage, IWARP: l.mailbox != nil,
		}),
		qp:    l.qp,
		local: net.TCPAddrFromAddrPort(route.Local), remote: net.TCPAddrFromAddrPort(route.Remote),
	}
}

func (l *link) Post(w rsocket.Work) error {
	flags := uverbs.Unsignaled
	if w.Signal {
		flags = 0
	}
	n := int(w.To.Length)
	to := uverbs.NewRemote(w.To.Addr, n, uverbs.RemoteKey(w.To.Key))
	b := l.qp.Begin()
	switch {
	case w.Silent:
		b.Write(w.ID, to, flags)
	case l.mailbox != nil:
		l.mailbox.post(b, l, &w, to, flags)
	case n == 0:
		b.WriteImm(w.ID, to, uint32(w.Message), flags)
	case n <= l.inline:
		b.WriteImmInline(w.ID, to, uint32(w.Message), flags, w.Inline)
	default:
		b.WriteImm(w.ID, to, uint32(w.Message), flags, l.send.Section(w.Offset, n))
	}
	return l.explain(b.Commit())
}

// emptyReceives is never written.
var emptyReceives [rsocket.RecvDepth]uverbs.Recv

func (l *link) Replenish(n int) error {
	if l.mailbox != nil {
		return l.explain(l.mailbox.replenish(l.qp, n))
	}
	return l.explain(l.qp.PostRecvs(emptyReceives[:n]))
}

func (l *link) Poll(cs []rsocket.Completion) (int, error) {
	n, err := l.cq.Poll(l.completions[:len(cs)])
	l.translate(cs[:n])
	return n, l.explain(err)
}

func (l *link) Wait(ctx context.Context, cs []rsocket.Completion) (int, error) {
	n, err := l.cq.Wait(ctx, l.completions[:len(cs)])
	l.translate(cs[:n])
	return n, l.explain(err)
}

var errPlainSend = fmt.Errorf("%w: a send in place of a write with immediate data", ErrProtocol)

func (l *link) translate(cs []rsocket.Completion) {
	for i := range cs {
		c := &l.completions[i]
		imm, _ := c.Imm()
		cs[i] = rsocket.Completion{ID: c.ID(), Arrival: c.Op().IsRecv(), Message: rsocket.Message(imm),
			Length: uint32(c.Len())}
		switch err := c.Err(); {
		case err != nil:
			cs[i].Err = l.explain(err)
		case c.Op() != uverbs.OpRecv:
		case l.mailbox != nil:
			cs[i].Message, cs[i].Err = l.mailbox.open(c)
		default:
			cs[i].Err = errPlainSend
		}
	}
}

var errReset = fmt.Errorf("%w: it disconnected without closing the stream", syscall.ECONNRESET)

// explain gives a failure the errno that TCP would have.
func (l *link) explain(err error) error {
	switch {
	case err == nil, l.cm == nil, errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, uverbs.ErrUnreachable):
		return fmt.Errorf("%w: %w", syscall.ETIMEDOUT, err)
	case errors.Is(err, uverbs.ErrDeviceLost):
		return err
	}
	switch ended := l.cm.Err(); {
	case errors.Is(ended, uverbs.ErrDeviceLost): // On iWARP the flush comes first.
		return unwrapOp(ended)
	case errors.Is(ended, rdmacm.ErrDisconnected):
		return errReset
	case errors.Is(err, uverbs.ErrFlushed):
		return fmt.Errorf("%w: the device has failed the connection, as it does when the link goes down: %w",
			syscall.ECONNABORTED, err)
	}
	return fmt.Errorf("%w: %w", syscall.ECONNABORTED, err)
}
