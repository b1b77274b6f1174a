package driver

// A QPType is a transport.
type QPType uint8

// The transports.
const (
	RC QPType = iota
	UC
	UD
	SRD
	XRCSend
	XRCRecv
	DCInitiator
	DCTarget
	RawPacket
)

// A QPSpec describes a queue pair. An object that it lacks is nil.
type QPSpec struct {
	Type   QPType
	Cap    QPCap
	Cookie Cookie
	Link   LinkLayer

	PD             PD
	XRCD           XRCD // of an XRCRecv QP, which has no PD
	SendCQ, RecvCQ CQ
	SRQ            SRQ

	DCKey        uint64 // of a DCTarget
	MaxTSOHeader int    // of a RawPacket QP; zero for no segmentation

	// Package uverbs documents these.
	OwnDoorbell, ScatterToCQE, UnsolicitedWrites bool
}

// QPCap holds the sizes of a QP's queues. A queue that the type or an SRQ rules
// out has depth zero.
//
// The queues take exactly these depths, however large their rings are, so that
// a program meets the same limits on every device.
type QPCap struct {
	MaxSendWR, MaxRecvWR   uint32
	MaxSendSGE, MaxRecvSGE uint32
	MaxInlineData          uint32
}

// A QP is a queue pair. It is made in the RESET state.
type QP interface {
	// The CQs are polled for the QP after Destroy, until Detach.
	Object

	// Number may change in Modify: a DC target gets its number at RTR.
	Number() uint32

	// SendQueue and RecvQueue return nil for a queue of depth zero.
	SendQueue() SendQueue
	RecvQueue() RecvQueue

	// Modify sends a transition that uverbs has checked. Calls do not
	// overlap, and those to ERR, or to RTR on a raw packet QP, run under the
	// lock of the RecvQueue. It may block while it resolves a neighbour.
	//
	// On iWARP, a move to RTS lowers MaxReads to what the handshake has agreed on,
	// and fails with ENOTCONN if there was none.
	Modify(*QPAttr) error

	// Query reads the attributes in mask.
	Query(mask QPMask) (QPAttr, error)

	// Failed tells of an event by which the device has moved the QP to the error
	// state. It runs under no lock. A provider whose device does not flush
	// starts to do that in software, here and wherever else it learns of a failure.
	Failed()

	AttachMulticast(Group) error
	DetachMulticast(Group) error

	// Attach lets the QP's CQs find it, and Detach ends that. Both run
	// under the locks of those CQs. Attach follows creation, or for a DC
	// target the move to RTR. Detach follows Destroy, if Attach was called.
	// A QP or SRQ that gets the number of a destroyed one is attached only
	// after that one's Detach, so a number is never known twice.
	Attach()
	Detach()

	// Reset forgets all requests, after Modify to RESET, under the locks of
	// both queues and both CQs.
	Reset()

	// Busy says why the QP must not be destroyed now, or returns nil. uverbs
	// asks before it ends an open batch, so that a refusal leaves the QP usable.
	Busy() error

	// Release frees everything but what [SendQueue.Freer] frees.
	Release()
}
