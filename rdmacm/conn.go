package rdmacm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/internal/closederr"
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/uverbs"
)

// Conn is the connection of one RC queue pair. It carries no data itself.
type Conn struct {
	id   driver.CMID
	path atomic.Pointer[path] // Connect may change the local port.
	done chan struct{}
	cfg  Config

	mu      sync.Mutex
	used    bool       // by a handshake, which may still be running
	qp      *uverbs.QP // once connected
	data    []byte
	err     error
	sources []*eventq.Source[Event]
}

func newConn(id driver.CMID, p *path, cfg Config) *Conn {
	c := &Conn{id: id, cfg: cfg, done: make(chan struct{})}
	c.path.Store(p)
	return c
}

// Resolve finds the device and the path that lead to address, a "host:port".
// Of a host's addresses it takes the first that has them, and a wildcard means this host.
// Nothing is asked of
// the peer's program until [Conn.Connect]. The caller must close the result.
func Resolve(ctx context.Context, address string, cfg Config) (*Conn, error) {
	id, found, err := resolve(ctx, driver.SpaceConnected, address, cfg)
	if err != nil {
		return nil, err
	}
	return newConn(id, found, cfg), nil
}

// Route returns the addresses, and the device that the queue pair must be on.
func (c *Conn) Route() Route {
	if p := c.path.Load(); p != nil {
		return p.Route
	}
	return Route{}
}

// Uses reports whether the route leads through dev, whatever its name is by now.
// With it, many connections can share one open device.
func (c *Conn) Uses(dev *uverbs.Device) bool { return c.path.Load().uses(dev) }

// Connect asks the peer for a connection and takes qp, which must be fresh,
// to the state in which it can send. A refusal is a [*RejectError].
//
// The connection gets the smallest MTU of the path, qp and, if the peer uses this
// package, the peer's queue pair. For that, and when the peer remembers a
// connection from before this host's reboot, Connect may ask anew from another port.
//
// Wrong arguments change nothing. Any later failure closes c, and the end of
// ctx withdraws the request. After a refusal qp is still fresh, except on iWARP.
// There a request cannot be withdrawn: closing qp waits until the peer has answered,
// on siw for up to 10 s.
func (c *Conn) Connect(ctx context.Context, qp *uverbs.QP, params Params) error {
	s, err := newSetup(ctx, c.path.Load(), qp, params, c.cfg, MaxConnectData)
	if err == nil {
		err = c.claim()
	}
	if err != nil {
		return c.Route().failure("connect", err)
	}
	reply, err := c.handshake(ctx, s)
	err = c.settle(ctx, s, reply, err)
	return c.Route().failure("connect", err)
}

func (c *Conn) claim() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.id.Err(); err != nil {
		return err
	}
	if c.used {
		return fmt.Errorf("%w: a Conn connects only once", uverbs.ErrState)
	}
	c.used = true
	return nil
}

func (c *Conn) handshake(ctx context.Context, s *setup) ([]byte, error) {
	if s.offer.IWARP {
		data, err := c.handshakeIWARP(ctx, s)
		return padded(data, MaxAcceptData), err
	}
	reply, err := c.negotiate(ctx, s)
	if err != nil {
		return nil, err
	}
	s.agree(reply.CMParams)
	if err := s.ready(ctx, c.id); err != nil {
		return nil, err
	}
	return reply.PrivateData, c.id.Establish(ctx)
}

// settle concludes a handshake that ended with err.
func (c *Conn) settle(ctx context.Context, s *setup, peerData []byte, err error) error {
	c.mu.Lock()
	if err == nil && c.err != nil {
		err = closederr.ErrNetwork
	}
	if err == nil {
		c.qp, c.data = s.qp, peerData
	}
	c.mu.Unlock()
	if err != nil {
		c.cfg.log(slog.LevelWarn, "RDMA connection refused or failed", c.Route(), err)
		s.abandon(err)
		c.end(err)
		_ = c.id.Close(ctx) // err says more
		return err
	}
	c.cfg.log(slog.LevelInfo, "RDMA connection made", c.Route(), nil)
	go c.watch()
	return nil
}

// watch waits for the one event that a connection has left: its end.
func (c *Conn) watch() {
	e, err := c.id.Next(context.Background())
	switch {
	case err != nil:
	case e.Type == driver.CMRejected: // the peer closed before our confirmation reached it
		err = fmt.Errorf("%w: %v", ErrDisconnected, Reason(e.Status))
	default:
		err = eventError(e)
	}
	c.end(err)
	c.cfg.log(slog.LevelInfo, "RDMA connection ended", c.Route(), err)
	if errors.Is(err, ErrDisconnected) {
		_ = c.id.Disconnect(context.Background()) // answers the peer; without it, the peer times out
	}
}

// end records the first cause. A waiter whom the flush wakes can read it.
func (c *Conn) end(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return
	}
	c.err = c.Route().failure("connection", cause)
	if c.qp != nil {
		halt(c.qp, cause)
	}
	close(c.done)
	c.announce()
}

// PrivateData returns what the peer sent in the handshake, padded with zeros.
func (c *Conn) PrivateData() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.data
}

// Done is closed when the connection has ended and its queue pair has been
// moved to the error state. A host that vanishes sends no word: only a request
// on the queue pair, which runs out of retries, can tell.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err returns nil until the connection ends, and then why. That matches
// [ErrDisconnected], [uverbs.ErrDeviceLost] or [net.ErrClosed].
func (c *Conn) Err() error {
	c.awaitCause()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Event says that a connection has ended.
type Event struct {
	Conn *Conn
	Err  error // as from [Conn.Err]
}

// Notify delivers the end of the connection to q, at once if it has come, so
// that one goroutine can watch many. Until then q cannot be closed.
func (c *Conn) Notify(q *eventq.Queue[Event]) error {
	if q == nil {
		return c.Route().failure("notify", invalidf("the queue is nil"))
	}
	source, err := q.Bind("connection to " + c.Route().Remote.String())
	if err != nil {
		return c.Route().failure("notify", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sources = append(c.sources, source)
	if c.err != nil {
		c.announce()
	}
	return nil
}

func (c *Conn) announce() {
	for _, source := range c.sources {
		_ = source.Write(Event{c, c.err}) // a full queue tells its reader
		_ = source.Close()
	}
	c.sources = nil
}

// Disconnect flushes the queue pair, and tells the peer until it has answered,
// the kernel gives up or ctx ends. It does nothing on a connection that has
// ended. c must still be closed.
func (c *Conn) Disconnect(ctx context.Context) error {
	c.mu.Lock()
	qp, ended := c.qp, c.err != nil
	if qp != nil && !ended {
		halt(qp, ErrDisconnected)
	}
	c.mu.Unlock()
	switch {
	case ended:
		return nil
	case qp == nil:
		return c.Route().failure("disconnect", fmt.Errorf("%w: not connected", uverbs.ErrState))
	}
	if err := c.id.Disconnect(ctx); err != nil {
		return c.Route().failure("disconnect", err)
	}
	select {
	case <-c.done:
		return nil
	case <-ctx.Done():
		return c.Route().failure("disconnect", ctx.Err())
	}
}

// Close flushes the queue pair, tells the peer once and frees c, without
// waiting. Requests that have not completed may never arrive. The queue pair
// stays open. Closing twice is harmless.
func (c *Conn) Close() error {
	c.end(closederr.ErrNetwork)
	return c.Route().failure("close", c.id.Close(context.Background()))
}
