package uverbs

import (
	"fmt"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/providers"
)

// A Status is the outcome of a request, numbered as in the kernel and
// libibverbs. [CompletionError] says what each usually means.
type Status uint8

// The statuses.
const (
	StatusSuccess                  = Status(driver.StatusSuccess)
	StatusLocalLength              = Status(driver.StatusLocalLength)
	StatusLocalOperation           = Status(driver.StatusLocalQPOperation)
	StatusLocalProtection          = Status(driver.StatusLocalProtection)
	StatusLocalAccess              = Status(driver.StatusLocalAccess)
	StatusFlushed                  = Status(driver.StatusFlushed)
	StatusBind                     = Status(driver.StatusBind)
	StatusBadResponse              = Status(driver.StatusBadResponse)
	StatusRemoteInvalidRequest     = Status(driver.StatusRemoteInvalidRequest)
	StatusRemoteInvalidDestination = Status(driver.StatusRemoteInvalidDestination)
	StatusRemoteAccess             = Status(driver.StatusRemoteAccess)
	StatusRemoteOperation          = Status(driver.StatusRemoteOperation)
	StatusRemoteAborted            = Status(driver.StatusRemoteAborted)
	StatusRetriesExceeded          = Status(driver.StatusRetriesExceeded)
	StatusRNRRetriesExceeded       = Status(driver.StatusRNRRetriesExceeded)
	StatusResponseTimeout          = Status(driver.StatusResponseTimeout)
	StatusFatal                    = Status(driver.StatusFatal)
	StatusGeneral                  = Status(driver.StatusGeneral)
)

var statusWords = map[Status]struct{ name, cause string }{
	StatusSuccess: {"success", ""},
	StatusLocalLength: {"local length error",
		"the message is larger than the receive buffer, or than the port allows"},
	StatusLocalOperation: {"local QP operation error",
		"the message did not fit the receive buffer, or the request's MR, AH or window was closed under it"},
	StatusLocalProtection: {"local protection error",
		"a buffer's MR was closed or changed while the request was outstanding"},
	StatusLocalAccess: {"local access error", "the peer's WriteImm named memory that it may not write"},
	StatusFlushed: {"flushed", "the QP is in the error state; QP.Err has the cause, which is its " +
		"first failed completion, an event, a call of Drain or Modify, or the end of its rdmacm connection"},
	StatusBind: {"window bind error",
		"a window of type 2 was still bound, or its MR lacks the rights"},
	StatusBadResponse: {"bad response", "the peer answered with a packet that does not fit the " +
		"request; when packets are lost or reordered, rxe can also end a read or an atomic without its data, be it " +
		"this request or an unsignalled one before it"},
	StatusRemoteInvalidRequest: {"invalid request", "the peer's receive buffer is too small, its QP does not " +
		"allow the operation or so many reads at once, or the two MTUs differ"},
	StatusRemoteInvalidDestination: {"invalid destination",
		"the peer has no QP of that number and key, or no address handle for this device"},
	StatusRemoteAccess: {"remote access error",
		"the remote key is wrong or revoked, the range is outside the peer's memory, or that memory lacks the right"},
	StatusRemoteOperation: {"remote operation error",
		"the peer could not finish the request; its receive buffer is too small or no longer registered"},
	StatusRemoteAborted: {"aborted by the peer", "the peer's QP was closed or reset during the request"},
	StatusRetriesExceeded: {"retries exceeded", "the peer does not answer: it is gone, not yet connected " +
		"or in the error state, or the address, QP number, PSN or MTU is wrong"},
	StatusRNRRetriesExceeded: {"receiver not ready", "the peer posted no receive in time"},
	StatusResponseTimeout:    {"response timeout", "the peer does not answer"},
	StatusFatal:              {"fatal error", "the device has failed"},
	StatusGeneral:            {"general error", "the device gave no reason; see the kernel's log"},
}

// String returns the status in a few words.
func (s Status) String() string {
	if words, ok := statusWords[s]; ok {
		return words.name
	}
	return fmt.Sprintf("status %d", uint8(s))
}

// A CompletionError is the failure of a request. Its text gives the likely
// cause. One that was only flushed matches [ErrFlushed], so that the first real
// error stands apart from those that follow from it. A failed request may still
// have had an effect at the peer, or have it later; see [ErrFlushed].
type CompletionError struct {
	ID         uint64
	Op         Op
	QP         uint32
	Status     Status
	VendorCode uint32 // the device's own reason, if it gave one

	// [CQ.Next] adds these. A Completion alone does not know them.
	Device string `json:",omitzero"`
	Peer   Peer   `json:",omitzero"`

	driver driver.ID
}

func completionErrorOf(c *driver.Completion) *CompletionError {
	return &CompletionError{ID: c.ID, Op: Op(c.Op), QP: c.QP, Status: Status(c.Status), VendorCode: c.Vendor,
		driver: c.Driver}
}

func (e *CompletionError) Error() string {
	text := fmt.Sprintf("uverbs: QP %d: %s %d: %s", e.QP, e.Op, e.ID, e.Status)
	if cause := statusWords[e.Status].cause; cause != "" {
		text += ": likely " + cause
	}
	if words := driver.Explain(providers.ByID(e.driver).Provider, e.VendorCode); words != "" {
		return fmt.Sprintf("%s (device code %#x: %s)", text, e.VendorCode, words)
	}
	if e.VendorCode != 0 {
		return fmt.Sprintf("%s (device code %#x)", text, e.VendorCode)
	}
	return text
}

// Is matches ErrFlushed for a flushed request, and ErrUnreachable for one that
// the peer never answered.
func (e *CompletionError) Is(target error) bool {
	switch e.Status {
	case StatusFlushed:
		return target == ErrFlushed
	case StatusRetriesExceeded, StatusResponseTimeout:
		return target == ErrUnreachable
	default:
		return false
	}
}
