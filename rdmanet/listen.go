package rdmanet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/goverbs/goverbs/internal/hostport"
	"github.com/goverbs/goverbs/internal/rsocket"
	"github.com/goverbs/goverbs/rdmacm"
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
}

const (
	defaultBacklog = 128
	// handshakeTimeout frees the place of a peer that stalls. It lets the
	// kernel repeat a lost reply several times.
	handshakeTimeout = 30 * time.Second
)

// Listen is like the function [Listen]. ctx bounds only the lookup of the address.
func (lc *ListenConfig) Listen(ctx context.Context, network, address string) (*Listener, error) {
	opts, addrs, err := prepare(ctx, lc.Options, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: opNetwork, Err: err}
	}
	config := opts.config()
	config.Backlog = cmp.Or(lc.Backlog, defaultBacklog)
	config.IPv6Only = strings.HasSuffix(network, "6")
	return hostport.First(ctx, addrs, func(addr netip.AddrPort) (*Listener, error) {
		cm, err := rdmacm.Listen(ctx, addr.String(), config)
		if err != nil {
			return nil, opError("listen", addr, err)
		}
		return newListener(cm, opts, config.Backlog), nil
	})
}

// Listener is a [net.Listener]. As with TCP, a peer's dial succeeds before
// Accept is called, and a peer that fails its handshake is never seen.
type Listener struct {
	cm   *rdmacm.Listener
	opts Options

	places chan struct{} // one for each handshake and each unaccepted connection
	ready  chan *Conn
	failed chan error // the latest shortage on this side, for Accept to report

	ctx     context.Context // its cause is Accept's lasting error
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
}

var _ net.Listener = (*Listener)(nil)

func newListener(cm *rdmacm.Listener, opts Options, backlog int) *Listener {
	l := &Listener{
		cm: cm, opts: opts,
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
			_ = req.Close() // if the refusal cannot be sent, the peer times out
		}
	}
}

func (l *Listener) admit(req *rdmacm.Request) {
	defer req.Close()
	if c := l.handshake(req); c != nil {
		l.ready <- c
	} else {
		<-l.places
	}
}

// handshake returns nil if it fails. What is the peer's fault stays with the
// peer, but a server must learn that it is out of memory it may pin.
func (l *Listener) handshake(req *rdmacm.Request) *Conn {
	peer, err := rsocket.ParseHello(req.PrivateData())
	if err != nil {
		return nil
	}
	link, err := newLink(req.Route(), l.opts)
	if err != nil {
		select {
		case l.failed <- shortage{fmt.Errorf("refused %v: %w", req.Route().Remote, err)}:
		default:
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(l.ctx, handshakeTimeout)
	defer cancel()
	if link.cm, err = req.Accept(ctx, link.qp, link.params()); err != nil {
		_ = link.Close()
		return nil
	}
	return link.start(peer, l.opts)
}

// shortage makes net/http and gRPC log the error and accept again, as they do
// when TCP runs out of descriptors.
type shortage struct{ error }

func (shortage) Temporary() bool { return true }
func (s shortage) Unwrap() error { return s.error }

// Accept is [Listener.AcceptRDMA] without a context.
func (l *Listener) Accept() (net.Conn, error) {
	c, err := l.AcceptRDMA(context.Background())
	if err != nil {
		return nil, err
	}
	return c, nil
}

// AcceptRDMA waits for the next connection. If one had to be refused for lack
// of resources on this side, it returns an error whose Temporary method reports
// true, and the listener goes on.
func (l *Listener) AcceptRDMA(ctx context.Context) (*Conn, error) {
	err := context.Cause(l.ctx)
	if err == nil {
		select {
		case c := <-l.ready:
			<-l.places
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
