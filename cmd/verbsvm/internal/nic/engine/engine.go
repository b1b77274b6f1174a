// Package engine carries out the RC, UC, UD and DC transports for a device model: keys and
// rights, retries, receiver-not-ready, errors and flushes. It knows no vendor's formats.
// A model implements [Queues] for each QP, and [WQE] for each request in a send queue.
//
// There are no packets. A request takes this path, usually inside its doorbell:
//
//  1. The model calls [QP.RunSends], which asks [Queues.NextWQE] for the oldest unfinished WQE.
//  2. [Queues.Translate] checks the local keys, and [WQE.Route] names the QP that the address leads to.
//  3. The responder checks its own rights and keys, calls [Queues.TakeReceive] if the message needs
//     a receive, and copies the bytes from one piece of guest memory to another.
//  4. With no answer or no receive, the QP waits and then starts again at step 1.
//  5. Otherwise [WQE.Finish] gets the outcome, and an error fails the QP, which flushes its queues.
package engine

import (
	"time"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/pci"
)

// An Engine is what the QPs of one device share.
type Engine struct {
	Bus *pci.Bus

	Sent, Received         Traffic
	Writes, Reads, Atomics uint32 // that a responder has served
	OutOfBuffer            uint32 // messages that found no receive
	RNRNaks, Timeouts      uint32 // of reliable messages
}

// Traffic counts what has passed in one direction.
type Traffic struct{ Packets, Bytes uint64 }

func (t *Traffic) add(packets uint32, bytes uint64) {
	t.Packets += uint64(packets)
	t.Bytes += bytes
}

// Queues is the model's side of one QP.
type Queues interface {
	// NextWQE decodes the oldest send WQE that has been rung and not finished, or returns nil.
	NextWQE() WQE
	// TakeReceive consumes the receive WQE that a message is to land in, if one is posted.
	// The message is nil when the QP's own receive queue is being flushed.
	TakeReceive(m *Message) (Receive, bool)
	// Translate returns the memory of a segment, if its key allows this QP that access in that PD.
	Translate(s kit.Segment, pd uint32, needed kit.Rights) (kit.Pieces, bool)
	// Invalidate revokes a key at the request of the peer, and reports whether that was allowed.
	Invalidate(key, pd uint32) bool
	// Raise reports an asynchronous event about the QP.
	Raise(Event)
}

// A WQE is one entry of a send queue.
type WQE interface {
	// Request says what the entry asks for.
	Request() *Request
	// Perform carries out an [OpVendor].
	Perform() Status
	// Route returns the QPs that the entry's or its QP's address leads to, in any state:
	// none if the address is wrong, and several only for a multicast.
	Route() []Target
	// Finish takes the entry off the queue, and writes a CQE if it is signalled or has failed.
	Finish(Result)
}

// An Op is what a request does.
type Op int

// The operations. OpVendor is whatever the model carries out itself, such as a bind or a NOP.
const (
	OpVendor Op = iota
	OpSend
	OpSendImmediate
	OpSendInvalidate
	OpWrite
	OpWriteImmediate
	OpRead
	OpCompareSwap
	OpFetchAdd
)

// Atomic reports whether the operation is one of the two atomics.
func (op Op) Atomic() bool { return op == OpCompareSwap || op == OpFetchAdd }

// Fetches reports whether the operation writes to the requester's memory.
func (op Op) Fetches() bool { return op == OpRead || op.Atomic() }

// Remote reports whether the operation names memory of the responder's.
func (op Op) Remote() bool { return op == OpWrite || op == OpWriteImmediate || op.Fetches() }

// A Request is a send WQE in no vendor's format.
type Request struct {
	Op            Op
	Solicited     bool
	Immediate     uint32 // or the key to invalidate
	Local         []Source
	RemoteAddr    uint64
	RemoteKey     uint32
	Swap, Compare uint64 // Swap is also the addend
	QKey          uint32 // of a datagram
	// CQERoom is the size up to which the answer to a read or an atomic travels in the CQE.
	CQERoom uint64
}

// A Source is a segment of local memory or, if Inline is not nil, that many inline bytes.
type Source struct {
	kit.Segment
	Inline []byte
}

// Length returns the size of the message.
func (r *Request) Length() (n uint64) {
	for _, s := range r.Local {
		n += s.Length
	}
	return n
}

// A Target is a QP that a request arrives at.
type Target struct {
	QP *QP
	// PD is where the responder looks keys up. It is the QP's own, except for XRC.
	PD uint32
	// Invalid makes the responder refuse the request as invalid.
	Invalid bool
	// Header precedes a datagram in its receive buffer. See [GlobalRoute.Header].
	Header []byte
}

// A Message is a request that has reached its target.
type Message struct {
	Target
	*Request
	From *QP
	WQE  WQE

	local kit.Pieces
}

// A Receive is a receive WQE that has been taken off its queue.
type Receive struct {
	Buffers []kit.Segment
	PD      uint32
	// CQERoom is the size up to which a message travels in the CQE.
	CQERoom uint64
	// Finish writes the CQE.
	Finish func(Result)
}

// A Result is the outcome of a send or a receive WQE.
type Result struct {
	Status Status
	Length uint64
	// Data, if not empty, belongs in the CQE. It was not written to the WQE's buffers.
	Data []byte
	// Time is for the CQE's timestamp. A send or a write has that of its departure, so it is
	// never later than its arrival's.
	Time time.Duration
	// Dropped says that an unreliable message was sent, and nothing received it.
	Dropped bool
}

// A Status is that of a work completion.
type Status int

// The statuses, named after those of enum ibv_wc_status.
const (
	Success Status = iota
	LocalLengthError
	LocalOperationError
	LocalProtectionError
	Flushed
	BindError
	RemoteInvalidRequest
	RemoteAccessError
	RemoteOperationError
	RetryExceeded
	RNRRetryExceeded
)

// An Event is something that happens to a QP, and that no CQE reports.
type Event int

const (
	// EventEstablished is the first message to a QP in RTR.
	EventEstablished Event = iota
	// EventFatal and the next two give the cause of a failure that follows.
	EventFatal
	EventInvalidRequest
	EventAccessError
	// EventFailed comes once a QP has entered the error state, for whatever cause, and its sends
	// are flushed. It is the time for a last-WQE event.
	EventFailed
)
