package rdmanet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/goverbs/goverbs/internal/hostport"
	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/internal/refusal"
	"github.com/goverbs/goverbs/internal/rsocket"
	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/uverbs"
)

// Listen takes connections on address, a "host:port", with the default
// options. An empty host means every RDMA device, and port 0 a free port. The
// network is as for [Dial].
func Listen(network, address string) (*Listener, error) {
	return new(ListenConfig).Listen(context.Background(), network, address)
}

// ListenConfig makes listeners. Its zero value is ready for use.
type ListenConfig struct {
	Options
	// Backlog is how many connections may be set up and not yet accepted.
	// Each holds its buffers. Further peers are refused. The default is 128,
	// and the most 65,536.
	Backlog int

	// Host is the machine to listen on; this one if zero.
	Host uverbs.Host `json:"-"`
}

const (
	defaultBacklog = 128
	// handshakeTimeout frees the place of a peer that stalls. It lets the
	// kernel repeat a lost reply several times.
	handshakeTimeout = 30 * time.Second
)

// Listen is like the function [Listen]. ctx bounds only this call.
func (lc *ListenConfig) Listen(ctx context.Context, network, address string) (*Listener, error) {
	opts, addrs, err := prepare(ctx, lc.Options, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: opNetwork, Err: err}
	}
	config := opts.config()
	config.Host = lc.Host
	config.Backlog = cmp.Or(lc.Backlog, defaultBacklog)
	config.IPv6Only = strings.HasSuffix(network, "6")
	return hostport.First(ctx, addrs, func(addr netip.AddrPort) (*Listener, error) {
		cm, err := rdmacm.Listen(ctx, addr.String(), config)
		if err != nil {
			return nil, opError("listen", addr, err)
		}
		return newListener(cm, opts, config), nil
	})
}

// Listener is a [net.Listener]. As with TCP, a peer's dial succeeds before
// Accept is called, and a peer that fails its handshake is never seen.
type Listener struct {
	cm   *rdmacm.Listener
	host uverbs.Host
	opts Options

	places chan struct{} // one for each handshake and each unaccepted connection
	ready  chan *Conn
	failed chan error // the latest failure on this side, for Accept to report

	ctx     context.Context // its cause is Accept's lasting error
	stop    context.CancelCauseFunc
	workers sync.WaitGroup

	accepted, refused atomic.Uint64
}

var _ net.Listener = (*Listener)(nil)

func newListener(cm *rdmacm.Listener, opts Options, config rdmacm.Config) *Listener {
	backlog := config.Backlog
	l := &Listener{
		cm: cm, host: config.Host, opts: opts,
		places: make(chan struct{}, backlog), ready: make(chan *Conn, backlog), failed: make(chan error, 1),
	}
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	l.workers.Go(l.serve)
	return l
}

func (l *Listener) serve() {
	for {
		req, err := l.cm.Next(l.ctx)
		if err != nil {
			l.stop(err)
			return
		}
		select {
		case l.places <- struct{}{}:
			l.workers.Go(func() { l.admit(req) })
		default:
			l.refused.Add(1)
			_ = req.Close() // if the refusal cannot be sent, the peer times out
		}
	}
}

func (l *Listener) admit(req *rdmacm.Request) {
	defer req.Close()
	c, err := l.handshake(req)
	if c != nil {
		l.ready <- c
		return
	}
	l.refused.Add(1)
	<-l.places
	if err != nil && l.ctx.Err() == nil {
		select {
		case l.failed <- temporary{fmt.Errorf("refused %v: %w", req.Route().Remote, unwrapOp(err))}:
		default:
		}
	}
}

// handshake returns neither a connection nor an error for what is the peer's fault. That stays with the peer, but a
// server must learn of its own.
func (l *Listener) handshake(req *rdmacm.Request) (*Conn, error) {
	refuse := func(reason ibta.RejectReason) {
		_ = req.Reject(refusal.Note{Reason: reason}.Marshal()) // If that cannot be sent, the peer times out.
	}
	peer, err := rsocket.ParseHello(req.PrivateData())
	if err != nil {
		refuse(ibta.RejectInvalidClassVersion)
		return nil, nil //nolint:nilerr,nilnil // It is the peer's fault.
	}
	ctx, cancel := context.WithTimeout(l.ctx, handshakeTimeout)
	defer cancel()
	var link *link
	if err = req.Err(); err == nil {
		link, err = newLink(ctx, l.host, req, l.opts)
	}
	if err != nil {
		refuse(ibta.RejectNoResources)
		return nil, err
	}
	if link.cm, err = req.Accept(ctx, link.qp, link.params()); err == nil {
		if link.mailbox != nil {
			link.letPeerSpeak(ctx, peer)
		}
		return link.start(peer, l.opts), nil
	}
	refuse(ibta.RejectNoResources) // unless Accept has answered
	if isPeersFault(err) || peer.Extended && errors.Is(err, syscall.EMSGSIZE) {
		err = nil
	}
	return nil, link.abandon(context.Background(), err)
}

func isPeersFault(err error) bool {
	return slices.ContainsFunc([]error{
		syscall.ECONNREFUSED, syscall.ECONNABORTED, rdmacm.ErrDisconnected, uverbs.ErrUnreachable,
		context.DeadlineExceeded,
	}, func(kind error) bool { return errors.Is(err, kind) })
}

// temporary makes net/http and gRPC log the error and accept again, as they do
// when TCP runs out of descriptors.
type temporary struct{ error }

func (temporary) Temporary() bool { return true }
func (s temporary) Unwrap() error { return s.error }

// Accept is [Listener.AcceptRDMA] without a context.
func (l *Listener) Accept() (net.Conn, error) {
	c, err := l.AcceptRDMA(context.Background())
	if err != nil {
		return nil, err
	}
	return c, nil
}

// AcceptRDMA waits for the next connection. If one had to be refused for a cause
// on this side, such as a lack of memory, it returns an error whose Temporary method reports
// true, and the listener goes on.
func (l *Listener) AcceptRDMA(ctx context.Context) (*Conn, error) {
	err := context.Cause(l.ctx)
	if err == nil {
		select {
		case c := <-l.ready:
			<-l.places
			l.accepted.Add(1)
			return c, nil
		case err = <-l.failed:
		case <-l.ctx.Done():
			err = context.Cause(l.ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return nil, opError("accept", l.cm.Addr(), err)
}

// Addr returns a [*net.TCPAddr].
func (l *Listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.cm.Addr()) }

// Close wakes blocked Accept calls and resets the connections that were not yet
// accepted. Closing twice is harmless.
func (l *Listener) Close() error {
	l.stop(net.ErrClosed)
	err := l.cm.Close()
	l.workers.Wait()
	for {
		select {
		case c := <-l.ready:
			err = errors.Join(err, c.stream.Abort())
		default:
			return opError("close", l.cm.Addr(), err)
		}
	}
}
