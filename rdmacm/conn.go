package rdmacm

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/internal/closederr"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/ucma"
	"github.com/goverbs/goverbs/uverbs"
)

// Conn is the connection of one RC queue pair. It carries no data itself.
type Conn struct {
	id    *ucma.ID
	route Route
	done  chan struct{}

	mu      sync.Mutex
	used    bool       // by a handshake, which may still be running
	qp      *uverbs.QP // once connected
	data    []byte
	err     error
	sources []*eventq.Source[Event]
}

func newConn(id *ucma.ID, route Route) *Conn {
	return &Conn{id: id, route: route, done: make(chan struct{})}
}

// Resolve finds the device and the path that lead to address, a "host:port".
// Of a host's addresses it takes the first that has them. Nothing is asked of
// the peer's program until [Conn.Connect]. The caller must close the result.
func Resolve(ctx context.Context, address string, cfg Config) (*Conn, error) {
	id, route, err := resolve(ctx, ucma.Connected, address, cfg)
	if err != nil {
		return nil, err
	}
	return newConn(id, route), nil
}

// Route returns the addresses, and the device that the queue pair must be on.
func (c *Conn) Route() Route { return c.route }

// Connect asks the peer for a connection and takes qp, which must be fresh,
// to the state in which it can send. A refusal is a [*RejectError].
//
// Wrong arguments change nothing. Any later failure closes c, and the end of
// ctx withdraws the request. After a refusal qp is still fresh.
func (c *Conn) Connect(ctx context.Context, qp *uverbs.QP, params Params) error {
	s, err := newSetup(c.route, qp, params, MaxConnectData)
	if err == nil {
		err = c.claim()
	}
	if err != nil {
		return c.route.failure("connect", err)
	}
	reply, err := c.handshake(ctx, s)
	return c.route.failure("connect", c.settle(s, reply, err))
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
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := c.id.Connect(s.offer); err != nil {
		return nil, err
	}
	reply, err := await(ctx, c.id, abi.CMEventConnectResponse)
	if err != nil {
		return nil, err
	}
	s.agree(reply.Params)
	if err := s.ready(c.id); err != nil {
		return nil, err
	}
	return reply.PrivateData, c.id.Establish()
}

// settle concludes a handshake that ended with err.
func (c *Conn) settle(s *setup, peerData []byte, err error) error {
	c.mu.Lock()
	if err == nil && c.err != nil {
		err = closederr.ErrNetwork
	}
	if err == nil {
		c.qp, c.data = s.qp, peerData
	}
	c.mu.Unlock()
	if err != nil {
		s.abandon(err)
		c.end(err)
		_ = c.id.Close() // err says more
		return err
	}
	go c.watch()
	return nil
}

// watch waits for the one event that a connection has left: its end.
func (c *Conn) watch() {
	e, err := c.id.Next(context.Background())
	switch {
	case err != nil:
	case e.Type == abi.CMEventRejected: // the peer closed before our confirmation reached it
		err = fmt.Errorf("%w: %v", ErrDisconnected, Reason(e.Status))
	default:
		err = eventError(e)
	}
	c.end(err)
	if errors.Is(err, ErrDisconnected) {
		_ = c.id.Disconnect() // answers the peer; without it, the peer times out
	}
}

// end records the first cause. A waiter whom the flush wakes can read it.
func (c *Conn) end(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return
	}
	c.err = c.route.failure("connection", cause)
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
		return c.route.failure("notify", invalidf("the queue is nil"))
	}
	source, err := q.Bind("connection to " + c.route.Remote.String())
	if err != nil {
		return c.route.failure("notify", err)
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
		return c.route.failure("disconnect", fmt.Errorf("%w: not connected", uverbs.ErrState))
	}
	if err := c.id.Disconnect(); err != nil {
		return c.route.failure("disconnect", err)
	}
	select {
	case <-c.done:
		return nil
	case <-ctx.Done():
		return c.route.failure("disconnect", ctx.Err())
	}
}

// Close flushes the queue pair, tells the peer once and frees c, without
// waiting. Requests that have not completed may never arrive. The queue pair
// stays open. Closing twice is harmless.
func (c *Conn) Close() error {
	c.end(closederr.ErrNetwork)
	return c.route.failure("close", c.id.Close())
}
