package mlx5

import (
	"cmp"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// vendorPageFault is the vendor syndrome of a receive that found its
// on-demand memory paged out.
const vendorPageFault = 0x93

func (c *cq) decodeFailure(opcode uint32, e *abi.Mlx5CQE64, out *driver.Completion) outcome {
	result, f := unmatched, failure(e)
	switch opcode {
	case abi.Mlx5CQEReqErr:
		result = c.sent(e, out)
	case abi.Mlx5CQERespErr:
		result = c.receiveFailed(e, out)
	}
	if result == reported {
		c.fail(out, cmp.Or(statuses[f.Syndrome], driver.StatusGeneral), f.VendorErrSynd)
	}
	return result
}

func (c *cq) receiveFailed(e *abi.Mlx5CQE64, out *driver.Completion) outcome {
	r, f := c.receiverOf(e), failure(e)
	switch {
	case r == nil:
	case r.shared != nil && f.Syndrome == abi.Mlx5CQESyndromeRemoteAbortedErr && f.VendorErrSynd == vendorPageFault:
		if i := e.WQECounter.Get(); r.shared.holds(i) {
			r.shared.repost(i)
			return swallowed
		}
	case r.retire(e, out):
		return reported
	}
	return unmatched
}

// fail turns a completion into a failure.
func (c *cq) fail(out *driver.Completion, status driver.Status, vendor uint8) {
	*out = driver.Completion{
		ID: out.ID, QP: out.QP, Op: out.Op, FromSRQ: out.FromSRQ,
		Status: status, Vendor: uint32(vendor), Driver: driver.ID(abi.DriverMlx5),
	}
	c.failed(*out)
}

var statuses = map[uint8]driver.Status{
	abi.Mlx5CQESyndromeLocalLengthErr:       driver.StatusLocalLength,
	abi.Mlx5CQESyndromeLocalQPOpErr:         driver.StatusLocalQPOperation,
	abi.Mlx5CQESyndromeLocalProtErr:         driver.StatusLocalProtection,
	abi.Mlx5CQESyndromeWRFlushErr:           driver.StatusFlushed,
	abi.Mlx5CQESyndromeMWBindErr:            driver.StatusBind,
	abi.Mlx5CQESyndromeBadRespErr:           driver.StatusBadResponse,
	abi.Mlx5CQESyndromeLocalAccessErr:       driver.StatusLocalAccess,
	abi.Mlx5CQESyndromeRemoteInvalReqErr:    driver.StatusRemoteInvalidRequest,
	abi.Mlx5CQESyndromeRemoteAccessErr:      driver.StatusRemoteAccess,
	abi.Mlx5CQESyndromeRemoteOpErr:          driver.StatusRemoteOperation,
	abi.Mlx5CQESyndromeTransportRetryExcErr: driver.StatusRetriesExceeded,
	abi.Mlx5CQESyndromeRNRRetryExcErr:       driver.StatusRNRRetriesExceeded,
	abi.Mlx5CQESyndromeRemoteAbortedErr:     driver.StatusRemoteAborted,
}
