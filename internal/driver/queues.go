package driver

// A SendQueue builds a batch of requests, which the device sees only at Commit.
//
// Each request's operation and flags suit the QP and the device's features,
// its sizes are within the QP's, and no SGE is empty. On a QP whose requests
// are addressed, Address comes first in each batch. A request that fails is
// followed by Abort. No method keeps a slice or pointer that it was given:
// they may point into the caller's stack.
//
// A QP can be closed while a batch is open. Every method but Commit may then
// still be called, until its memory is freed, even after the device was released.
type SendQueue interface {
	// Address sets the destination of the requests that follow.
	Address(Dest)

	// Post adds a request.
	Post(*Request) error

	// Commit rings the doorbell once, or not at all for an empty batch. It may
	// block, as a software device does that sends from within its doorbell.
	Commit() error

	// Abort forgets the batch.
	Abort()

	Counter

	// Mark is called with no batch open and the QP in the error state. If
	// the newest outstanding request is unsignalled, it commits an
	// [OpMarker] behind it, so that Outstanding will reach zero. If there is
	// no room it does nothing, and is called again later.
	Mark() error

	// Freer returns the function that frees what an open batch writes to. That is
	// called last, perhaps by the garbage collector, so it must not refer to the queue.
	Freer() func()
}

// A RecvQueue takes receives, which the device sees at once. No SGE is empty,
// and a list is within the queue's limit. A call that fails posts nothing.
type RecvQueue interface {
	Post(id uint64, buf SGE) error
	PostList(id uint64, bufs []SGE) error
	PostMany([]Receive) error

	Counter
}

// A Counter is a queue that counts its requests. Its methods run under no lock.
type Counter interface {
	// Posted counts those that the device was given, since the queue was made or reset.
	Posted() uint64
	// Outstanding counts those of them whose slots are not yet free.
	Outstanding() int
}

// A Reserver is a RecvQueue that can refuse a receive although it has a free slot.
type Reserver interface {
	// Reserve makes sure that the next n receives are taken.
	Reserve(n int) error
}

// A Receive is a receive into one buffer.
type Receive struct {
	ID  uint64
	Buf SGE
}
