package uverbs

import (
	"cmp"
	"math"
	"time"

	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

const maxRetries = 7

// A QPAttr holds the attributes of a QP, for full control through
// [QP.Modify]. [QP.Connect] sets them all for the common case.
type QPAttr struct {
	State Optional[QPState]

	Port      Optional[int]
	PKeyIndex Optional[int]
	QKey      Optional[uint32]
	Access    Optional[Access]

	Path   Optional[Path]
	MTU    Optional[int]
	PeerQP Optional[uint32]

	// The first packet sequence numbers, of 24 bits.
	SendPSN, RecvPSN Optional[uint32]

	// How many reads and atomics can be in flight from and to this QP.
	MaxReads, MaxInboundReads Optional[int]

	// AckTimeout is how long a packet waits for its acknowledgement, and
	// zero is for ever. It is rounded up to 4.096 µs times a power of two.
	AckTimeout Optional[time.Duration]

	// Retries is how often a packet is sent again after that, from 0 to 7.
	// On rxe, 7 is for ever.
	Retries Optional[int]

	// RNRDelay is how long a peer must wait after finding no receive here.
	// It is rounded up to a step between 10 µs and 655 ms.
	RNRDelay Optional[time.Duration]

	// RNRRetries is how often a send that found no receive is tried again,
	// from 0 to 6, or 7 for ever.
	RNRRetries Optional[int]

	// NotifyDrained asks, with the move to StateSQD, for EventQPSendDrained.
	NotifyDrained bool
}

// An encoder turns a QPAttr into the kernel's form. Its first error is sticky.
type encoder struct {
	attr kernel.QPAttr
	err  error
}

// number stores a field that is present, if it lies between zero and most.
func number[From ~int | ~uint32, To ~uint8 | ~uint16 | ~uint32](e *encoder, bit kernel.QPMask, from Optional[From], to *To, most int) {
	if from.present {
		e.attr.Mask |= bit
		e.err = cmp.Or(e.err, inRange(maskNames[bit], int(from.value), 0, most))
		*to = To(from.value)
	}
}

// timer stores a duration that is present, if it has a code.
func timer[Code any](e *encoder, bit kernel.QPMask, from Optional[time.Duration], to *Code, encode func(time.Duration) (Code, bool), longest time.Duration) {
	if !from.present {
		return
	}
	e.attr.Mask |= bit
	var ok bool
	if *to, ok = encode(from.value); !ok {
		e.err = cmp.Or(e.err, faultf(ErrInvalid, "%s is %s, and must be from 0 to %s", maskNames[bit], from.value, longest))
	}
}

// encode does all but the state, the path and the MTU, which need the port.
func (d *Device) encode(a *QPAttr) (kernel.QPAttr, error) {
	var e encoder
	k := &e.attr
	number(&e, kernel.MaskPort, a.Port, &k.Port, d.attr.Ports)
	number(&e, kernel.MaskPKeyIndex, a.PKeyIndex, &k.PKeyIndex, math.MaxUint16)
	number(&e, kernel.MaskDestQP, a.PeerQP, &k.DestQP, max24)
	number(&e, kernel.MaskSendPSN, a.SendPSN, &k.SendPSN, max24)
	number(&e, kernel.MaskRecvPSN, a.RecvPSN, &k.RecvPSN, max24)
	number(&e, kernel.MaskMaxReads, a.MaxReads, &k.MaxReads, d.attr.MaxReads)
	number(&e, kernel.MaskMaxInboundReads, a.MaxInboundReads, &k.MaxInboundReads, d.attr.MaxInboundReads)
	number(&e, kernel.MaskRetries, a.Retries, &k.Retries, maxRetries)
	number(&e, kernel.MaskRNRRetries, a.RNRRetries, &k.RNRRetries, maxRetries)
	timer(&e, kernel.MaskTimeout, a.AckTimeout, &k.Timeout, ibta.EncodeTimeout, ibta.LongestTimeout.Duration())
	timer(&e, kernel.MaskRNRDelay, a.RNRDelay, &k.RNRDelay, ibta.EncodeRNR, ibta.LongestRNR.Duration())
	k.QKey, k.Access = a.QKey.value, kernel.Access(a.Access.value)
	for bit, present := range map[kernel.QPMask]bool{
		kernel.MaskQKey: a.QKey.present, kernel.MaskAccess: a.Access.present, kernel.MaskPath: a.Path.present,
		kernel.MaskMTU: a.MTU.present, kernel.MaskNotifyDrained: a.NotifyDrained,
	} {
		if present {
			k.Mask |= bit
		}
	}
	return e.attr, cmp.Or(e.err,
		inRange("Port", a.Port.Or(1), 1, d.attr.Ports),
		d.checkAccess(a.Access.value, accessRemote|AccessLocalWrite))
}

// field returns a value that is present if the mask has its bit.
func field[T any](k *kernel.QPAttr, bit kernel.QPMask, value T) Optional[T] {
	if k.Mask&bit == 0 {
		return Optional[T]{}
	}
	return Set(value)
}

func decode(k *kernel.QPAttr) QPAttr {
	return QPAttr{
		State:           Set(QPState(k.State)),
		Port:            field(k, kernel.MaskPort, int(k.Port)),
		PKeyIndex:       field(k, kernel.MaskPKeyIndex, int(k.PKeyIndex)),
		QKey:            field(k, kernel.MaskQKey, k.QKey),
		Access:          field(k, kernel.MaskAccess, Access(k.Access)),
		Path:            field(k, kernel.MaskPath, pathOf(k.Path)),
		MTU:             field(k, kernel.MaskMTU, k.MTU.Bytes()),
		PeerQP:          field(k, kernel.MaskDestQP, k.DestQP),
		SendPSN:         field(k, kernel.MaskSendPSN, k.SendPSN),
		RecvPSN:         field(k, kernel.MaskRecvPSN, k.RecvPSN),
		MaxReads:        field(k, kernel.MaskMaxReads, int(k.MaxReads)),
		MaxInboundReads: field(k, kernel.MaskMaxInboundReads, int(k.MaxInboundReads)),
		AckTimeout:      field(k, kernel.MaskTimeout, k.Timeout.Duration()),
		Retries:         field(k, kernel.MaskRetries, int(k.Retries)),
		RNRDelay:        field(k, kernel.MaskRNRDelay, k.RNRDelay.Duration()),
		RNRRetries:      field(k, kernel.MaskRNRRetries, int(k.RNRRetries)),
	}
}
