package rsocket

import "os"

// A Stall is what a write waits for.
type Stall uint8

// The stalls.
const (
	NotStalled Stall = iota
	StallAcknowledgement
	StallPeerBuffer
	StallCredits
)

var stallWords = [...]string{
	NotStalled:           "",
	StallAcknowledgement: "the peer's device has not acknowledged earlier writes; the path is slow, lossy or down",
	StallPeerBuffer:      "the peer's read buffer is full; its program is not reading",
	StallCredits:         "the peer has not taken in earlier writes; its program makes no call on the connection",
}

func (s Stall) String() string { return stallWords[s] }

// stall tells why a writer cannot go on. Data that is unacknowledged comes
// first, since the peer can offer no more room before it has that data.
func (s *Stream) stall() Stall {
	switch {
	case s.backlog.done < s.backlog.signalled:
		return StallAcknowledgement
	case s.out.offers[s.out.fill].Length == 0:
		return StallPeerBuffer
	case s.out.seq == s.out.limit:
		return StallCredits
	}
	return StallAcknowledgement
}

// A stallError is [os.ErrDeadlineExceeded] with the reason.
type stallError struct{ stall Stall }

var stallErrors = [...]error{
	StallAcknowledgement: stallError{StallAcknowledgement},
	StallPeerBuffer:      stallError{StallPeerBuffer},
	StallCredits:         stallError{StallCredits},
}

func (e stallError) Error() string { return os.ErrDeadlineExceeded.Error() + ": " + e.stall.String() }
func (stallError) Unwrap() error   { return os.ErrDeadlineExceeded }
func (stallError) Timeout() bool   { return true }
func (stallError) Temporary() bool { return true }

// Stats describes a stream at one moment. Package rdmanet documents the fields.
type Stats struct {
	BytesSent, BytesReceived       uint64
	MessagesSent, MessagesReceived uint64
	WriteWaits                     uint64
	Unread, PeerRoom, Credits      int
	Stall                          Stall
	Err                            error
}

// Stats takes in what has arrived, and describes the stream. It works after Close.
func (s *Stream) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.poll()
	}
	stats := Stats{
		BytesSent: s.sentBytes, BytesReceived: s.in.received,
		MessagesSent: s.sentMessages, MessagesReceived: s.receivedMessages,
		WriteWaits: s.writeWaits,
		Unread:     int(s.in.received - s.in.consumed),
		Credits:    int(s.out.limit - s.out.seq),
		Err:        s.failure,
	}
	for _, offer := range s.out.offers {
		stats.PeerRoom += int(offer.Length)
	}
	if s.writerWaits {
		stats.Stall = s.stall()
	}
	return stats
}
