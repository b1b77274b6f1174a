package driver

import "time"

// A Cookie names an object in its events. It is never reused.
type Cookie uint64

// An EventType says what an asynchronous event is about.
type EventType uint8

// The events, numbered as the kernel's ib_event_type. Package uverbs documents them.
const (
	EventCQOverrun        EventType = 0
	EventQPFatal          EventType = 1
	EventQPInvalidRequest EventType = 2
	EventQPAccessError    EventType = 3
	EventQPEstablished    EventType = 4
	EventQPSendDrained    EventType = 5
	EventDeviceLost       EventType = 8
	EventPortActive       EventType = 9
	EventPortDown         EventType = 10
	EventLIDChange        EventType = 11
	EventPKeyChange       EventType = 12
	EventManagerChange    EventType = 13
	EventSRQFatal         EventType = 14
	EventSRQLimit         EventType = 15
	EventQPLastReceive    EventType = 16
	EventClientReregister EventType = 17
	EventGIDChange        EventType = 18
)

// An AsyncEvent is something that happened outside any work request.
type AsyncEvent struct {
	Type    EventType
	Element uint64 // the number of a port, or the Cookie of an object
}

// An AsyncChannel carries the asynchronous events of a device and its objects.
type AsyncChannel interface {
	// Next waits for an event, and holds no thread meanwhile. One goroutine
	// calls it. After Close it returns an error that matches os.ErrClosed; any
	// other error means that the device is lost.
	Next() (AsyncEvent, error)

	Close() error
}

// A CompletionChannel tells which armed CQ has a completion. Its events are read
// either by a goroutine in Serve, or by a waiter that sleeps on its own thread.
// After Close, its methods return errors that match os.ErrClosed; any other error
// means that the device is lost.
type CompletionChannel interface {
	// Take returns the cookie of the next event's CQ, if there is one.
	Take() (cookie Cookie, ok bool, err error)

	// Serve calls ready whenever the channel is watched and may have events,
	// until it is closed. It holds no thread in between.
	Serve(ready func())

	// Watch says whether events wake Serve, also those that are already there.
	// At first they do not, and calls alternate.
	Watch(on bool) error

	// Sleep blocks until there is an event or a Kick, or for at most limit. It
	// reports whether there is something to take, and may return early.
	Sleep(limit time.Duration) (ready bool)

	// Kick ends the Sleep that is under way, or else the next.
	Kick()

	// Close ends Serve and Sleep.
	Close() error
}
