package driver

// An Op is the operation of a request or a completion.
type Op uint8

// The operations.
const (
	OpUnknown Op = iota
	OpSend
	OpSendImm
	OpSendInvalidate
	OpWrite
	OpWriteImm
	OpRead
	OpFetchAdd
	OpCompareSwap
	OpAtomicWrite
	OpFlush
	OpBind
	OpInvalidate
	OpSendTSO
	OpRecv
	OpRecvWriteImm // a receive that a peer's OpWriteImm consumed

	// OpMarker is a request that a provider posts for [SendQueue.Mark].
	OpMarker
)

// IsSend reports whether the operation is one of the three that fill a receive of the peer, and name no memory of it.
func (o Op) IsSend() bool { return o <= OpSendInvalidate }

// Flags change how a request is done.
type Flags uint8

// The flags.
const (
	Unsignaled Flags = 1 << iota
	Solicited
	Fence
	Checksum // of a raw packet's IP and TCP or UDP headers
)

// An SGE is a range of registered memory.
type SGE struct {
	Addr uint64
	Len  uint32
	Key  uint32
}

// A Target is a place in a peer's memory.
type Target struct {
	Addr uint64
	Key  uint32
}

// A Dest addresses a request. With four fields it stays in registers.
type Dest struct {
	AH    AH     // UD, SRD, DC
	QP    uint32 // UD, SRD, DC; for XRC, the number of the SRQ
	QKey  uint32 // UD, SRD
	DCKey uint64 // DC
}

// A Request is any request of a send queue. Fields that its Op does not use
// hold leftovers.
type Request struct {
	ID    uint64
	Op    Op
	Flags Flags

	// A request has buffers, inline data or neither. Len is their total, or
	// for OpFlush the length of the remote range.
	Len    uint32
	Local  []SGE
	Inline []byte

	Remote Target

	// Imm is the immediate data, in host order, or the key that
	// OpSendInvalidate or OpInvalidate ends.
	Imm uint32

	// Operand is what OpFetchAdd adds, OpCompareSwap expects and
	// OpAtomicWrite writes.
	Operand, Swap uint64

	Flush FlushSpec
	Bind  BindSpec

	// Header is that of OpSendTSO or of a raw OpSend, and otherwise empty. Len
	// leaves it out.
	Header []byte
	MSS    uint16
}

// A FlushSpec says how far OpFlush pushes data, and how much of it.
type FlushSpec struct {
	Persistent bool // to persistence, not only to global visibility
	WholeMR    bool
}

// A BindSpec is the body of OpBind. Len zero unbinds a window of type 1.
type BindSpec struct {
	Type           MWType
	OldKey, NewKey uint32
	Addr, Len      uint64
	LocalKey       uint32 // of the MR
	Access         Access
}
