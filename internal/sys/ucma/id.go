package ucma

import (
	"context"
	"errors"
	"sync"
	"syscall"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/internal/closederr"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// ErrDeviceRemoved ends the IDs that were bound to a device which has gone.
var ErrDeviceRemoved = errors.New("device removed")

// PortSpace says what kind of service an ID's port numbers name.
type PortSpace uint16

// The port spaces.
const (
	Connected PortSpace = abi.CMPortSpaceTCP
	Datagram  PortSpace = abi.CMPortSpaceUDP
)

// eventCapacity exceeds the events in the whole life of a connection.
const eventCapacity = 6

// MaxBacklog is the most requests that a listener can hold.
const MaxBacklog = 1 << 16

// ID is one of the kernel's connection identifiers, much like a socket. It is
// safe for concurrent use.
type ID struct {
	space  PortSpace
	events *eventq.Queue[Event]
	cookie uint64

	endOnce sync.Once
	ended   chan struct{}
	cause   error // set before ended is closed

	// These belong to the thread.
	handle uint32
	orphan bool // the kernel no longer knows the handle
}

func newID(space PortSpace, capacity int) *ID {
	events, _ := eventq.New[Event](min(max(capacity, 1), MaxBacklog)) // cannot fail in this range
	return &ID{space: space, events: events, ended: make(chan struct{}), cookie: lastCookie.Add(1)}
}

// New makes an ID that will connect or join.
func New(space PortSpace) (*ID, error) { return NewListener(space, eventCapacity) }

// NewListener makes an ID that holds up to backlog unread requests, and
// refuses those beyond.
func NewListener(space PortSpace, backlog int) (*ID, error) {
	id := newID(space, backlog)
	err := onThread(func(c *channel) error {
		return c.withCredentials(func() error {
			var reply abi.CMCreateIDResp
			request := abi.CMCreateID{UID: id.cookie, Response: c.scratch.replyAddress(), Ps: uint16(space)}
			if err := c.write(abi.CMCmdCreateID, bytesOf(&request), bytesOf(&reply)); err != nil {
				return err
			}
			c.register(id, reply.ID)
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	return id, nil
}

func (c *channel) register(id *ID, handle uint32) {
	id.handle = handle
	c.ids[id.cookie] = id
}

func (id *ID) end(cause error) {
	id.endOnce.Do(func() {
		id.cause = cause
		close(id.ended)
	})
}

// Err returns why the ID can do no more, or nil.
func (id *ID) Err() error {
	select {
	case <-id.ended:
		return id.cause
	default:
		return nil
	}
}

// Next waits for an event. It fails once the ID is closed or its device is gone.
func (id *ID) Next(ctx context.Context) (Event, error) {
	for {
		if err := id.Err(); err != nil {
			return Event{}, err
		}
		if e, err := id.events.Read(); err == nil {
			return e, nil
		}
		select {
		case <-id.events.Ready():
		case <-id.ended:
		case <-ctx.Done():
			return Event{}, ctx.Err()
		}
	}
}

// command runs f on the thread, unless the ID has ended.
func (id *ID) command(f func(*channel) error) error {
	return onThread(func(c *channel) error {
		err := c.withCredentials(func() error {
			if err := id.Err(); err != nil {
				return err
			}
			return f(c)
		})
		if errors.Is(err, syscall.ENXIO) {
			// An ID that is not yet accepted gets no event for this.
			id.end(ErrDeviceRemoved)
			return ErrDeviceRemoved
		}
		return err
	})
}

// Close destroys the ID and wakes its waiters. The kernel tells the peer: it
// refuses a request, or disconnects. Closing twice is harmless.
func (id *ID) Close() error {
	id.end(closederr.ErrNetwork)
	return onThread(func(c *channel) error { return c.close(id) })
}

// close also refuses the requests that a listener holds.
func (c *channel) close(id *ID) error {
	err := c.withCredentials(func() error { return c.release(id) })
	delete(c.ids, id.cookie)
	for e, empty := id.events.Read(); empty == nil; e, empty = id.events.Read() {
		if e.Request != nil {
			err = errors.Join(err, c.close(e.Request))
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
