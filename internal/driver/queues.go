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
// still be called, until Free, even after the device was released.
type SendQueue interface {
	// Address sets the destination of the requests that follow.
	Address(Dest)

	// Transfer adds an OpSend, OpWrite or OpRead of one buffer.
	Transfer(id uint64, op Op, flags Flags, local SGE, remote Target) error

	// Inline adds an OpSend or OpWrite that carries data, which is not empty.
	Inline(id uint64, op Op, flags Flags, data []byte, remote Target) error

	// Post adds any request.
	Post(*Request) error

	// Commit rings the doorbell once, or not at all for an empty batch. It may
	// block, as a software device does that sends from within its doorbell.
	Commit() error

	// Abort forgets the batch.
	Abort()

	// Outstanding counts the committed requests whose slots are not yet
	// free. It runs under no lock.
	Outstanding() int

	// Mark is called with no batch open and the QP in the error state. If
	// the newest outstanding request is unsignalled, it commits an
	// [OpMarker] behind it, so that Outstanding will reach zero. If there is
	// no room it does nothing, and is called again later.
	Mark() error

	// Free frees the memory that an open batch writes to. It comes last.
	Free()
}

// A RecvQueue takes receives, which the device sees at once. No SGE is empty,
// and a list is within the queue's limit. A call that fails posts nothing.
type RecvQueue interface {
	Post(id uint64, buf SGE) error
	PostList(id uint64, bufs []SGE) error
	PostMany([]Receive) error

	// Outstanding counts the receives that were not yet polled. It runs
	// under no lock.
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
