package uverbs

import (
	"fmt"

	"github.com/goverbs/goverbs/internal/driver"
)

// An Op is the operation of a request.
type Op uint8

// The operations. Inline requests have the operation of their buffered form.
const (
	OpUnknown        = Op(driver.OpUnknown)
	OpSend           = Op(driver.OpSend)
	OpSendImm        = Op(driver.OpSendImm)
	OpSendInvalidate = Op(driver.OpSendInvalidate)
	OpSendTSO        = Op(driver.OpSendTSO)
	OpWrite          = Op(driver.OpWrite)
	OpWriteImm       = Op(driver.OpWriteImm)
	OpRead           = Op(driver.OpRead)
	OpFetchAdd       = Op(driver.OpFetchAdd)
	OpCompareSwap    = Op(driver.OpCompareSwap)
	OpAtomicWrite    = Op(driver.OpAtomicWrite)
	OpFlush          = Op(driver.OpFlush)
	OpBind           = Op(driver.OpBind)
	OpInvalidate     = Op(driver.OpInvalidate)
	OpRecv           = Op(driver.OpRecv)
	OpRecvWriteImm   = Op(driver.OpRecvWriteImm) // a receive that a peer's WriteImm used up; its buffer is untouched
)

var opNames = []string{
	OpUnknown: "unknown", OpSend: "Send", OpSendImm: "SendImm", OpSendInvalidate: "SendInvalidate",
	OpSendTSO: "SendTSO",
	OpWrite:   "Write", OpWriteImm: "WriteImm", OpRead: "Read", OpFetchAdd: "FetchAdd", OpCompareSwap: "CompareSwap",
	OpAtomicWrite: "AtomicWrite", OpFlush: "Flush", OpBind: "Bind", OpInvalidate: "Invalidate",
	OpRecv: "Recv", OpRecvWriteImm: "RecvWriteImm",
}

// String returns the name of the operation.
func (o Op) String() string { return nameIn(opNames, o, "operation") }

// IsRecv reports whether the request was a receive.
func (o Op) IsRecv() bool { return o == OpRecv || o == OpRecvWriteImm }

// A Completion is a completion queue entry (CQE, struct ibv_wc): the end of a work request. Of a failed one, only
// ID, Op, QP, Status and Err say anything.
type Completion struct{ raw driver.Completion }

// ID returns the id that the request was posted with.
func (c *Completion) ID() uint64 { return c.raw.ID }

// Op returns the request's operation.
func (c *Completion) Op() Op { return Op(c.raw.Op) }

// QP returns the [QP.Number] of the request's QP.
func (c *Completion) QP() uint32 { return c.raw.QP }

// Status returns the outcome.
func (c *Completion) Status() Status { return Status(c.raw.Status) }

// Err returns nil if the request succeeded, and otherwise a [*CompletionError].
func (c *Completion) Err() error {
	if c.raw.Status == driver.StatusSuccess {
		return nil
	}
	return completionErrorOf(&c.raw)
}

// Len returns the number of bytes that were moved. On a UD QP, a receive's
// count includes [UDHeaderSize]; see [Completion.Payload].
func (c *Completion) Len() int { return int(c.raw.Len) }

// Imm returns the immediate data that came with a receive, in host byte order.
func (c *Completion) Imm() (data uint32, ok bool) {
	if c.raw.Flags&driver.HasImm == 0 {
		return 0, false
	}
	return c.raw.Imm, true
}

// Invalidated returns the key that the peer's SendInvalidate revoked.
func (c *Completion) Invalidated() (key RemoteKey, ok bool) {
	if c.raw.Flags&driver.HasInvalidated == 0 {
		return 0, false
	}
	return RemoteKey(c.raw.Imm), true
}

// Unsolicited reports whether a peer's WriteImm used up no receive, on a QP with [QPConfig.UnsolicitedWrites]. The ID
// is then zero, and there is nothing to post again.
func (c *Completion) Unsolicited() bool { return c.raw.Flags&driver.Unsolicited != 0 }

// SourceQP returns the number of the QP that sent a datagram.
func (c *Completion) SourceQP() uint32 { return c.raw.SourceQP }

// SourceLID returns the LID that a datagram came from, on InfiniBand.
func (c *Completion) SourceLID() uint16 { return c.raw.SourceLID }

// ChecksumOK reports whether the device verified a raw packet's IP checksum and
// its TCP or UDP checksum.
func (c *Completion) ChecksumOK() bool { return c.raw.Flags&driver.ChecksumOK != 0 }

// Timestamp returns when the request ended, on a CQ with [CQConfig.Timestamps].
// [Device.Time] converts it.
func (c *Completion) Timestamp() Ticks { return Ticks(c.raw.Timestamp) }

// String describes the completion, for logs.
func (c Completion) String() string {
	return fmt.Sprintf("%s %d on QP %d: %s, %d bytes", c.Op(), c.ID(), c.QP(), c.Status(), c.Len())
}
