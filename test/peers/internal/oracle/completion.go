package oracle

import (
	"unsafe"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

var theirOps = map[uverbs.Op]verbs.Completed{
	uverbs.OpSend:           verbs.CompletedSend,
	uverbs.OpSendImm:        verbs.CompletedSend,
	uverbs.OpSendInvalidate: verbs.CompletedSend,
	uverbs.OpWrite:          verbs.CompletedWrite,
	uverbs.OpWriteImm:       verbs.CompletedWrite,
	uverbs.OpRead:           verbs.CompletedRead,
	uverbs.OpFetchAdd:       verbs.CompletedFetchAdd,
	uverbs.OpCompareSwap:    verbs.CompletedCompareSwap,
	uverbs.OpBind:           verbs.CompletedBind,
	uverbs.OpInvalidate:     verbs.CompletedInvalidate,
	uverbs.OpSendTSO:        verbs.CompletedTSO,
	uverbs.OpRecv:           verbs.CompletedRecv,
	uverbs.OpRecvWriteImm:   verbs.CompletedRecvWriteImm,
}

// translate words a completion of ours as libibverbs does.
func translate(c *uverbs.Completion) verbs.Completion {
	raw := (*driver.Completion)(unsafe.Pointer(c)) // for what has no accessor
	out := verbs.Completion{
		ID: c.ID(), QP: c.QP(), Status: uint32(c.Status()), Vendor: raw.Vendor, Op: theirOps[c.Op()],
		Len:      uint32(c.Len()),
		SourceQP: c.SourceQP(), SourceLID: c.SourceLID(), ChecksumOK: c.ChecksumOK(),
		SL: raw.SL, PathBits: raw.PathBits, PKeyIndex: raw.PKeyIndex, HasGRH: raw.Flags&driver.HasGRH != 0,
	}
	out.Imm, out.HasImm = c.Imm()
	if key, ok := c.Invalidated(); ok {
		out.Imm, out.HasInvalidated = uint32(key), true
	}
	return out
}

// defined clears the fields that ibv_poll_cq leaves undefined for such a completion.
func defined(c verbs.Completion) verbs.Completion {
	if c.Status != 0 {
		return verbs.Completion{ID: c.ID, QP: c.QP, Status: c.Status, Vendor: c.Vendor}
	}
	c.Vendor = 0
	switch c.Op {
	case verbs.CompletedRecv, verbs.CompletedRecvWriteImm:
		return c
	case verbs.CompletedRead, verbs.CompletedFetchAdd, verbs.CompletedCompareSwap:
		return verbs.Completion{ID: c.ID, QP: c.QP, Op: c.Op, Len: c.Len}
	default:
		return verbs.Completion{ID: c.ID, QP: c.QP, Op: c.Op}
	}
}
