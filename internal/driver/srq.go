package driver

import "github.com/goverbs/goverbs/internal/latch"

// An SRQSpec describes a shared receive queue.
type SRQSpec struct {
	PD            PD
	Depth, MaxSGE int
	Cookie        Cookie

	// Lock is that of the RecvQueue. A provider that posts again from within Poll takes it.
	Lock *latch.Lock

	// Both are nil, except for an SRQ of an XRC domain.
	XRCD XRCD
	CQ   CQ
}

// An SRQ is a shared receive queue. Several CQs may be polled for it while it
// is posted to, so the provider guards what they share.
type SRQ interface {
	Object
	RecvQueue

	// Number, Attach and Detach are as for a QP, and matter to an XRC SRQ alone.
	Number() uint32
	Attach()
	Detach()

	// These run under the lock of the RecvQueue. Limit returns zero once its
	// event has come.
	Limit() (int, error)
	SetLimit(limit int) error
	Resize(depth int) error

	// Reclaim frees the slots of receives that will never complete, because
	// the QP that took them has ended, and returns their ids. It runs under no
	// lock, also after Release.
	Reclaim() []uint64

	// Release frees the ring, after Destroy.
	Release()
}
