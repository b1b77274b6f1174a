package ucma

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"sync"
	"syscall"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/internal/closederr"
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// eventCapacity exceeds the events in the whole life of a connection.
const eventCapacity = 6

// A Namer returns the name of the device that has a node's index and GUID.
type Namer func(driver.Node) (string, error)

// ID implements [driver.CMID] with one of the kernel's identifiers.
type ID struct {
	spec   driver.CMSpec
	name   Namer
	events *eventq.Queue[driver.CMEvent]
	cookie uint64

	endOnce sync.Once
	ended   chan struct{}
	cause   error // set before ended is closed

	// These belong to the thread.
	handle      uint32
	orphan      bool           // the kernel no longer knows the handle
	bound       netip.AddrPort // as it was asked for
	listening   bool
	twin        *ID // See twin.go.
	handshaking bool
	lent        bool // It is in another file; see dial.go.
	unanswered  bool // Destroying it would wait for the peer.
	closed      bool
}

func newID(spec driver.CMSpec, name Namer) *ID {
	capacity := min(cmp.Or(spec.Backlog, eventCapacity), driver.MaxBacklog)
	events, _ := eventq.New[driver.CMEvent](capacity) // cannot fail in this range
	return &ID{spec: spec, name: name, events: events, ended: make(chan struct{}), cookie: lastCookie.Add(1)}
}

// New is [driver.ConnectionManager.NewCMID].
func New(ctx context.Context, spec driver.CMSpec, name Namer) (driver.CMID, error) {
	id := newID(spec, name)
	err := onThread(ctx, func(c *channel) error {
		if err := c.withCredentials(func() error { return c.create(id) }); err != nil {
			return err
		}
		if err := c.withCredentials(func() error { return c.setOptions(id) }); err != nil {
			return errors.Join(err, c.close(id))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return id, nil
}

func (c *channel) create(id *ID) error {
	var reply abi.CMCreateIDResp
	request := abi.CMCreateID{UID: id.cookie, Response: c.scratch.replyAddress(), Ps: uint16(id.spec.Space)}
	if err := c.write(abi.CMCmdCreateID, bytesOf(&request), bytesOf(&reply)); err != nil {
		return err
	}
	c.register(id, reply.ID)
	return nil
}

func (c *channel) register(id *ID, handle uint32) {
	id.handle, id.orphan = handle, false
	c.ids[id.cookie] = id
}

func (id *ID) end(cause error) {
	id.endOnce.Do(func() {
		id.cause = cause
		close(id.ended)
	})
}

func (id *ID) Err() error {
	select {
	case <-id.ended:
		return id.cause
	default:
		return nil
	}
}

func (id *ID) Next(ctx context.Context) (driver.CMEvent, error) {
	for {
		if err := id.Err(); err != nil {
			return driver.CMEvent{}, err
		}
		if e, err := id.events.Read(); err == nil {
			return e, nil
		}
		select {
		case <-id.events.Ready():
		case <-id.ended:
		case <-ctx.Done():
			return driver.CMEvent{}, ctx.Err()
		}
	}
}

// command runs f on the thread, unless the ID has ended.
func (id *ID) command(ctx context.Context, f func(*channel) error) error {
	return onThread(ctx, func(c *channel) error {
		err := c.withCredentials(func() error {
			if err := id.Err(); err != nil {
				return err
			}
			return f(c)
		})
		if errors.Is(err, syscall.ENXIO) {
			// An ID that is not yet accepted gets no event for this.
			id.end(driver.ErrDeviceRemoved)
			return driver.ErrDeviceRemoved
		}
		return err
	})
}

func (id *ID) Close(ctx context.Context) error {
	id.end(closederr.ErrNetwork)
	return finishOnThread(ctx, func(c *channel) error { return c.close(id) })
}

// close also refuses the requests that a listener holds.
func (c *channel) close(id *ID) error {
	if id.closed = true; id.unanswered {
		return nil
	}
	err := c.withCredentials(func() error { return c.release(id) })
	delete(c.ids, id.cookie)
	if id.twin != nil {
		err = errors.Join(err, c.close(id.twin))
	}
	for e, empty := id.events.Read(); empty == nil; e, empty = id.events.Read() {
		if request, ok := e.Request.(*ID); ok {
			err = errors.Join(err, c.close(request))
		}
	}
	return err
}

// release destroys the kernel's side of id, once.
func (c *channel) release(id *ID) error {
	if id.orphan {
		return nil
	}
	request := abi.CMDestroyID{Response: c.scratch.replyAddress(), ID: id.handle}
	err := c.write(abi.CMCmdDestroyID, bytesOf(&request), bytesOf(new(abi.CMDestroyIDResp)))
	id.orphan = !errors.Is(err, syscall.EACCES)
	return err
}
