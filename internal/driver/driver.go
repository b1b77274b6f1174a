// Package driver is the interface between uverbs and a provider.
//
// uverbs validates arguments, orders lifetimes, takes the locks, waits and
// words the errors. A provider adds its payloads to kernel commands and owns
// the rings. It may rely on what these comments promise and need not check it
// again, but it trusts nothing that it reads from a ring.
//
// Methods of [Device] may be called concurrently. So may the three sides of
// the data path: one [SendQueue], one [RecvQueue] and one [CQ] each run under
// a lock of their own.
package driver

import (
	"time"

	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// A Provider opens one family of devices. It has no methods, so that the
// exported function of a provider package adds nothing to the public API.
type Provider struct {
	open    func(*kernel.Context) (Device, error)
	explain func(vendor uint32) string
}

// NewProvider wraps a function that sends GET_CONTEXT and queries the device.
// When it fails, it leaves nothing mapped. explain, which may be nil, puts the
// Vendor code of a failed completion in words, or returns "".
func NewProvider(open func(*kernel.Context) (Device, error), explain func(vendor uint32) string) Provider {
	return Provider{open, explain}
}

// Explain returns what p knows about the Vendor code of a failed completion.
func Explain(p Provider, vendor uint32) string {
	if p.explain == nil {
		return ""
	}
	return p.explain(vendor)
}

// Open starts p on a newly opened device file.
func Open(p Provider, k *kernel.Context) (Device, error) { return p.open(k) }

// A Device makes the objects that need a provider's payload or rings. Except
// for a QP, uverbs destroys the kernel's object by its handle and then calls
// Release. A method that fails leaves nothing behind.
type Device interface {
	Info() Info
	AllocPD() (PD, error)
	CreateCQ(kernel.CQSpec) (CQ, error)
	CreateQP(QPSpec) (QP, error)
	CreateSRQ(SRQSpec) (SRQ, error)
	CreateAH(PD, kernel.Path, kernel.LinkLayer) (AH, error)
	AllocMW(PD, kernel.MWType) (kernel.MW, error)

	// Release frees what the device holds, after all its objects have gone
	// and before its file is closed.
	Release()
}

// Info describes an open device.
type Info struct {
	Context kernel.ContextInfo
	Attr    kernel.DeviceAttr

	// Features is what both the provider and this device can do. Start from
	// [Reported]. uverbs asks for nothing outside it.
	Features Features

	MaxInline   int // bytes in one inline request, for the QP type that takes most
	MaxTSO      int // bytes of payload in one segmented send
	MaxSendSize int // bytes in one send, if the port's limit is not the limit
	MaxRDMASize int // bytes in one read or write, likewise
	MaxQPNumber int // of a Dest, if it has fewer than 24 bits
	MaxWriteSGE int // buffers of one write, if fewer than a send's

	// MinRawHeader is how many of a raw packet's first bytes the device
	// needs inside the request. If it is not zero, an OpSend of buffers comes
	// through Post with those bytes in Header, and an OpSendTSO has as many.
	MinRawHeader int

	// NoLastReceiveEvent says that a QP on an SRQ may enter the error state
	// without that event, and has then taken its last receive.
	NoLastReceiveEvent bool

	// UnpinnedRings says that rings do not count toward the memlock limit.
	UnpinnedRings bool
}

// A PD is a protection domain.
type PD struct {
	Handle kernel.Handle
	Number uint32 // the device's name for it, if the provider needs one
}

// An AH is an address handle. It comes back to its provider in a [Dest].
type AH interface {
	Handle() kernel.Handle
}

// A NumberedAH is an AH whose number is the SourceLID of what its peer sends.
type NumberedAH interface {
	Number() uint16
}

// A CQ is a completion queue.
//
// A provider purges nothing. Before a QP is detached or reset, uverbs polls its
// CQs empty and keeps the other QPs' completions itself.
type CQ interface {
	Handle() kernel.Handle
	Depth() int

	// Poll fills a prefix of cs, which is not empty, setting every field,
	// and frees the slots of the requests that ended. It returns less than
	// len(cs) only when the ring is empty or with an error. It leaves out
	// [OpMarker]. An entry that matches no request is consumed and gives
	// [ErrCorrupt], which may come with a count.
	Poll(cs []Completion) (int, error)

	// Arm asks for one event at the next completion, or at the next
	// solicited or failed one. uverbs polls again afterwards.
	Arm(solicitedOnly bool) error

	// Notified tells that an event of this CQ was read.
	Notified()

	// Resize keeps the entries that the ring holds.
	Resize(depth int) error

	Release()
}

// An SRQSpec describes a shared receive queue.
type SRQSpec struct {
	Kernel kernel.SRQSpec
	CQ     CQ // for an XRC SRQ, else nil
}

// An SRQ is a shared receive queue. Several CQs may be polled for it while it
// is posted to, so the provider guards what they share.
type SRQ interface {
	RecvQueue
	Handle() kernel.Handle
	Number() uint32 // of an XRC SRQ

	// Attach and Detach are as for a QP, and called for an XRC SRQ alone.
	Attach()
	Detach()

	// SetLimit and Resize run under the lock of the RecvQueue.
	SetLimit(limit int) error
	Resize(depth int) error

	Release()
}

// An Abandoner is an SRQ whose device can take a receive and never complete it.
type Abandoner interface {
	// Abandoned frees the slots of such receives, and returns their ids. It
	// runs under no lock, also after Release.
	Abandoned() []uint64
}

// A WindowKeeper is a Device that must hear when a window has been destroyed.
type WindowKeeper interface {
	ForgetMW(key uint32)
}

// A WindowHolder is a QP that must not be destroyed while a window that it bound
// may be valid.
type WindowHolder interface {
	HoldsWindow() bool
}

// A MemoryAllocator is a Device with [FeatureDeviceMemory].
type MemoryAllocator interface {
	AllocMemory(size int) (Memory, error)
}

// Memory is memory on the device. Ranges lie within it, at any alignment, and
// calls do not overlap.
type Memory interface {
	Handle() kernel.Handle
	Read(p []byte, offset int)
	Write(p []byte, offset int)
	Release()
}

// A Clock is a Device with [FeatureTimestamps]. Neither method allocates.
type Clock interface {
	Ticks() (uint64, error)
	Time(ticks uint64) (time.Time, error)
}
