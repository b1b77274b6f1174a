package rdmacm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"syscall"

	"github.com/goverbs/goverbs/internal/hostport"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/ucma"
	"github.com/goverbs/goverbs/uverbs"
)

// Listener takes requests on one address.
type Listener struct {
	id    *ucma.ID
	space ucma.PortSpace
	addr  netip.AddrPort
	cfg   Config
}

// Listen takes connection requests on address, a "host:port". An empty host
// means every RDMA device, present and future, and port 0 a free port. These
// ports are not TCP's: the same number can be open for both. A loopback address
// is refused, as it would not keep other hosts out. ctx bounds only the lookup
// of the address.
func Listen(ctx context.Context, address string, cfg Config) (*Listener, error) {
	return listen(ctx, ucma.Connected, address, cfg)
}

func listen(ctx context.Context, space ucma.PortSpace, address string, cfg Config) (*Listener, error) {
	cfg.Source = netip.AddrPort{}
	addrs, err := lookup(ctx, address, cfg)
	if err != nil {
		return nil, Route{}.failure("listen", err)
	}
	return hostport.First(ctx, addrs, func(addr netip.AddrPort) (*Listener, error) {
		l := &Listener{space: space, addr: addr, cfg: cfg}
		var err error
		if l.id, err = ucma.NewListener(space, cmp.Or(cfg.Backlog, defaultBacklog)); err != nil {
			return nil, l.failure("listen", err)
		}
		if err := l.start(); err != nil {
			_ = l.id.Close() // err says more
			return nil, l.failure("listen", err)
		}
		return l, nil
	})
}

func (l *Listener) start() error {
	if err := l.cfg.apply(l.id, l.space); err != nil {
		return err
	}
	if l.addr.Addr() == netip.IPv6Unspecified() {
		if err := l.id.SetSingleFamily(l.cfg.IPv6Only); err != nil {
			return err
		}
	}
	if err := bind(l.id, l.addr); err != nil {
		return err
	}
	route, err := l.id.Route()
	if err != nil {
		return err
	}
	l.addr = route.Local
	return l.id.Listen()
}

func (l *Listener) failure(op string, cause error) error {
	return Route{Local: l.addr}.failure(op, cause)
}

// Addr returns the address, with the port that was chosen.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

// Next waits for a request, which the caller must accept, reject or close.
// Nothing that a peer does makes it fail: only ctx, Close and the removal of
// the device that has the listener's address do.
func (l *Listener) Next(ctx context.Context) (*Request, error) {
	for {
		e, err := l.id.Next(ctx)
		if err != nil {
			return nil, l.failure("accept", err)
		}
		if e.Request == nil {
			continue
		}
		route, err := routeOf(e.Request)
		if err != nil {
			_ = e.Request.Close() // it came through a device that is gone or hidden
			continue
		}
		return &Request{id: e.Request, space: l.space, route: route, peer: e.Params, cfg: l.cfg}, nil
	}
}

// Close refuses the requests that Next has not returned, and wakes its
// callers. Connections stay. Closing twice is harmless.
func (l *Listener) Close() error { return l.failure("close", l.id.Close()) }

// Request is a peer's wish to connect, or to look up a datagram service. It
// takes one answer. A call with wrong arguments does not count.
type Request struct {
	id       *ucma.ID
	space    ucma.PortSpace
	route    Route
	peer     ucma.Params
	cfg      Config
	answered atomic.Bool
}

// Route returns the addresses, and the device that the queue pair must be on.
func (r *Request) Route() Route { return r.route }

// PrivateData returns what the peer sent, padded with zeros.
func (r *Request) PrivateData() []byte { return r.peer.PrivateData }

func (r *Request) claim() error {
	if r.answered.Swap(true) {
		return fmt.Errorf("%w: the request has had its answer", uverbs.ErrState)
	}
	return nil
}

// Accept takes qp, which must be fresh, to the state in which it can send, and
// waits for the peer to confirm. The peer may send at once, so post receives
// first. A server should not wait in the goroutine that calls Next.
func (r *Request) Accept(ctx context.Context, qp *uverbs.QP, params Params) (*Conn, error) {
	if r.space != ucma.Connected {
		return nil, r.route.failure("accept", invalidf("this request is a lookup: use Answer"))
	}
	s, err := newSetup(r.route, qp, params, MaxAcceptData)
	if err == nil {
		err = r.claim()
	}
	if err != nil {
		return nil, r.route.failure("accept", err)
	}
	s.listener = &r.cfg
	s.agree(r.peer)
	c := newConn(r.id, r.route)
	c.used = true
	gone, err := r.handshake(ctx, s)
	if err := c.settle(s, r.peer.PrivateData, err); err != nil {
		return nil, r.route.failure("accept", err)
	}
	if gone {
		c.end(ErrDisconnected)
		_ = r.id.Disconnect() // as in watch
	}
	return c, nil
}

var errWithdrawn = fmt.Errorf("the peer has withdrawn its request: %w", syscall.ECONNABORTED)

// handshake reports gone if the peer's disconnection overtook its confirmation.
// The connection did exist then, and its messages wait in the queue pair's CQ.
func (r *Request) handshake(ctx context.Context, s *setup) (gone bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if err := s.ready(r.id); err != nil {
		return false, err
	}
	if err := r.id.Accept(s.offer); err != nil {
		return false, unlessWithdrawn(err)
	}
	if _, err = await(ctx, r.id, abi.CMEventEstablished); errors.Is(err, ErrDisconnected) {
		return true, nil
	}
	return false, err
}

// unlessWithdrawn explains the kernel's answer to a step of a handshake that
// the peer has left.
func unlessWithdrawn(err error) error {
	if errors.Is(err, syscall.EINVAL) {
		return errWithdrawn
	}
	return err
}

// Reject refuses the request. The peer gets privateData in its [*RejectError].
func (r *Request) Reject(privateData []byte) error {
	limit := MaxRejectData
	if r.space == ucma.Datagram {
		limit = MaxAnswerData
	}
	err := checkPrivateData(privateData, limit)
	if err == nil {
		err = r.claim()
	}
	if err != nil {
		return r.route.failure("reject", err)
	}
	if err = r.id.Reject(privateData); errors.Is(err, syscall.EINVAL) {
		err = nil // the peer has left already
	}
	return r.route.failure("reject", cmp.Or(err, r.id.Close()))
}

// Close refuses the request unless it has had its answer, so it can be deferred.
func (r *Request) Close() error {
	if r.answered.Swap(true) {
		return nil
	}
	return r.route.failure("close", r.id.Close())
}
