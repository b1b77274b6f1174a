package efa

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// failures gives each of the device's error codes its verbs status, and its cause in words.
var failures = map[uint32]struct {
	status driver.Status
	cause  string
}{
	abi.EFACompStatusFlushed: {driver.StatusFlushed,
		"the queue pair is in an error state, or the request's address handle was closed"},
	abi.EFACompStatusLocalErrorQPInternalError: {driver.StatusLocalQPOperation,
		"the device met an internal error in the queue pair"},
	abi.EFACompStatusLocalErrorUnsupportedOp: {driver.StatusLocalQPOperation,
		"the device does not have this operation"},
	abi.EFACompStatusLocalErrorInvalidAH: {driver.StatusLocalQPOperation,
		"the address handle is closed or belongs to another protection domain"},
	abi.EFACompStatusLocalErrorInvalidLKey: {driver.StatusLocalProtection,
		"the local buffer is not registered, or not for this access"},
	abi.EFACompStatusLocalErrorBadLength: {driver.StatusLocalLength,
		"the message is too long for the device or for the receive's buffers"},
	abi.EFACompStatusRemoteErrorBadAddress: {driver.StatusRemoteAccess,
		"the peer has not registered that range under that key, or not for this access"},
	abi.EFACompStatusRemoteErrorAbort: {driver.StatusRemoteAborted,
		"the peer reset the connection"},
	abi.EFACompStatusRemoteErrorBadDestQPN: {driver.StatusRemoteInvalidDestination,
		"the peer has no ready queue pair with that number and Q_Key"},
	abi.EFACompStatusRemoteErrorRNR: {driver.StatusRNRRetriesExceeded,
		"the peer has no receive posted"},
	abi.EFACompStatusRemoteErrorBadLength: {driver.StatusRemoteInvalidRequest,
		"the peer's receive is too short for the message"},
	abi.EFACompStatusRemoteErrorBadStatus: {driver.StatusBadResponse,
		"the peer answered with an unexpected status"},
	abi.EFACompStatusLocalErrorUnrespRemote: {driver.StatusResponseTimeout,
		"the peer has stopped answering"},
	abi.EFACompStatusRemoteErrorUnknownPeer: {driver.StatusRemoteOperation,
		"the peer has no address handle for this device, which it needs to serve a read or write"},
	abi.EFACompStatusLocalErrorUnreachRemote: {driver.StatusResponseTimeout,
		"the peer has never answered: check its address, and that the security group allows all traffic to and from " +
			"itself"},
	abi.EFACompStatusRemoteErrorFeatureMismatch: {driver.StatusRemoteInvalidRequest,
		"the peer's device or queue pair lacks a feature that the request needs"},
}

func fail(c *driver.Completion, code uint8) {
	c.Status, c.Vendor, c.Driver = driver.StatusGeneral, uint32(code), driver.ID(abi.DriverEFA)
	if failure, known := failures[c.Vendor]; known {
		c.Status = failure.status
	}
}

func explain(code uint32) string { return failures[code].cause }
