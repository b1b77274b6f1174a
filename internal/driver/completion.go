package driver

import "errors"

// Errors of the data path. A provider says that it cannot do something by
// wrapping [errors.ErrUnsupported].
var (
	ErrQueueFull = errors.New("queue is full")
	ErrNoSignal  = errors.New("queue is full of unsignalled requests")
	ErrInvalid   = errors.New("invalid argument") // for a limit that only the provider knows
	ErrCorrupt   = errors.New("the device reported a completion that matches no request")
)

// A Status is the outcome of a request, numbered as the kernel's ib_wc_status.
type Status uint8

// The statuses.
const (
	StatusSuccess Status = iota
	StatusLocalLength
	StatusLocalQPOperation
	_
	StatusLocalProtection
	StatusFlushed
	StatusBind
	StatusBadResponse
	StatusLocalAccess
	StatusRemoteInvalidRequest
	StatusRemoteAccess
	StatusRemoteOperation
	StatusRetriesExceeded
	StatusRNRRetriesExceeded
	_
	StatusRemoteInvalidDestination
	StatusRemoteAborted
	_
	_
	StatusFatal
	StatusResponseTimeout
	StatusGeneral
)

// CompletionFlags say which fields of a Completion hold something.
type CompletionFlags uint8

// The flags of a completion.
const (
	HasGRH         CompletionFlags = 1 << iota // the buffer starts with a valid 40-byte header
	HasImm                                     // Imm is immediate data
	HasInvalidated                             // Imm is the key that was invalidated
	ChecksumOK                                 // of a raw packet's IP and TCP or UDP headers
	HasHeaderRoom                              // a UD receive: Len counts 40 bytes before the payload
	Unsolicited                                // a write with immediate data that used up no receive
)

// A Completion is the end of a request. A failed one has ID, QP, Op, Status,
// Vendor, Driver and FromSRQ, and the rest zero.
type Completion struct {
	ID        uint64
	Timestamp uint64 // on a CQ created with timestamps
	Len       uint32 // bytes received, or the Len of a send queue's request
	Imm       uint32 // in host order
	QP        uint32 // on an XRC SRQ, the XRC receive QP
	SourceQP  uint32
	Vendor    uint32
	SourceLID uint16
	PKeyIndex uint16
	Status    Status
	Op        Op
	Flags     CompletionFlags
	SL        uint8
	PathBits  uint8
	FromSRQ   bool
	Driver    ID // of a failed one: whose code Vendor is
}
