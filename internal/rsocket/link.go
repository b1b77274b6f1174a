package rsocket

import "context"

// What a Link must provide.
const (
	// SendDepth is the number of writes outstanding at most. Being one below
	// a power of two, it fills a ring that keeps a slot empty.
	SendDepth = 63
	// RecvDepth is the number of empty receives posted before the handshake.
	// Control messages take no credit, so they get receives of their own.
	RecvDepth = credits + 16 + replenishBatch
	// InlineSize is the longest Work.Inline.
	InlineSize = 64
	// TableSize is the room for offers that follows the receive ring.
	TableSize = segments * bufferSize
	// PollBatch is the most completions asked for at once.
	PollBatch = 16
)

// Limits on the size of either ring. Half of the largest fits a Message.
const (
	MinRing = 4 << 10
	MaxRing = 1 << valueBits
)

const (
	replenishBatch = 16 // receives are posted again so many at a time

	credits  = 128
	segments = 2 // the parts of the receive ring that are offered in turn
)

// NotInRing is the Offset of an offer, whose length is OfferSize.
const (
	NotInRing = -1
	OfferSize = bufferSize
)

// Work is one RDMA write.
type Work struct {
	ID     uint64
	Signal bool
	// The bytes lie in the send ring from Offset on, unless that is NotInRing.
	// If they are at most InlineSize, Inline has them too, until Post returns.
	Inline []byte
	Offset int
	To     Buffer
	// Message is the immediate data, unless Silent makes this a plain write.
	Message Message
	Silent  bool
	// Confirm holds the completion back until the peer's device has the work, on iWARP.
	Confirm bool
}

// Completion reports a signalled Work, an arrival or the link's failure.
type Completion struct {
	Err     error
	ID      uint64 // of the Work
	Arrival bool
	Message Message
	Length  uint32 // bytes that the arrival wrote; unknown on iWARP
}

// Link is a connected reliable queue pair with one completion queue. A Stream
// calls one method at a time, except that Post may overlap Wait.
type Link interface {
	Post(w Work) error
	// Replenish posts n empty receives.
	Replenish(n int) error
	Poll(cs []Completion) (int, error)
	// Wait is Poll, but blocks until there is a completion or ctx ends.
	Wait(ctx context.Context, cs []Completion) (int, error)
	Close() error
}

// Memory is the registered memory of one stream.
type Memory struct {
	// Send is the send ring.
	Send []byte
	// Recv is the receive ring, of even length, and then TableSize bytes.
	Recv []byte
	// Addr and Key are how the peer names Recv.
	Addr uint64
	Key  uint32
}

func (m Memory) ring() []byte  { return m.Recv[:len(m.Recv)-TableSize] }
func (m Memory) table() []byte { return m.Recv[len(m.Recv)-TableSize:] }

// Hello returns the handshake that describes m.
func (m Memory) Hello() Hello {
	size := len(m.ring())
	return Hello{
		Extended: true,
		Credits:  credits,
		Table:    Buffer{Addr: m.Addr + uint64(size), Key: m.Key, Length: segments},
		First:    Buffer{Addr: m.Addr, Key: m.Key, Length: uint32(size / segments)},
	}
}
