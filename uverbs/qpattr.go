package uverbs

import (
	"cmp"
	"math"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/ibta"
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
	attr driver.QPAttr
	err  error
}

// number stores a field that is present, if it lies between zero and most.
func number[From ~int | ~uint32, To ~uint8 | ~uint16 | ~uint32](e *encoder, bit driver.QPMask, from Optional[From],
	to *To, most int) {
	if from.present {
		e.attr.Mask |= bit
		e.err = cmp.Or(e.err, inRange(maskNames[bit], int(from.value), 0, most))
		*to = To(from.value)
	}
}

// timer stores a duration that is present, if it has a code.
func timer[Code any](e *encoder, bit driver.QPMask, from Optional[time.Duration], to *Code,
	encode func(time.Duration) (Code, bool), longest time.Duration) {
	if !from.present {
		return
	}
	e.attr.Mask |= bit
	var ok bool
	if *to, ok = encode(from.value); !ok {
		e.err = cmp.Or(e.err, faultf(ErrInvalid, "%s is %s, and must be from 0 to %s", maskNames[bit], from.value,
			longest))
	}
}

// encode does all but the state, the path and the MTU, which need the port.
func (d *Device) encode(a *QPAttr) (driver.QPAttr, error) {
	var e encoder
	k := &e.attr
	number(&e, driver.MaskPort, a.Port, &k.Port, d.attr.Ports)
	number(&e, driver.MaskPKeyIndex, a.PKeyIndex, &k.PKeyIndex, math.MaxUint16)
	number(&e, driver.MaskDestQP, a.PeerQP, &k.DestQP, max24)
	number(&e, driver.MaskSendPSN, a.SendPSN, &k.SendPSN, max24)
	number(&e, driver.MaskRecvPSN, a.RecvPSN, &k.RecvPSN, max24)
	number(&e, driver.MaskMaxReads, a.MaxReads, &k.MaxReads, d.attr.MaxReads)
	number(&e, driver.MaskMaxInboundReads, a.MaxInboundReads, &k.MaxInboundReads, d.attr.MaxInboundReads)
	number(&e, driver.MaskRetries, a.Retries, &k.Retries, maxRetries)
	number(&e, driver.MaskRNRRetries, a.RNRRetries, &k.RNRRetries, maxRetries)
	timer(&e, driver.MaskTimeout, a.AckTimeout, &k.Timeout, ibta.EncodeTimeout, ibta.LongestTimeout.Duration())
	timer(&e, driver.MaskRNRDelay, a.RNRDelay, &k.RNRDelay, ibta.EncodeRNR, ibta.LongestRNR.Duration())
	k.QKey, k.Access = a.QKey.value, driver.Access(a.Access.value)
	for bit, present := range map[driver.QPMask]bool{
		driver.MaskQKey: a.QKey.present, driver.MaskAccess: a.Access.present, driver.MaskPath: a.Path.present,
		driver.MaskMTU: a.MTU.present, driver.MaskNotifyDrained: a.NotifyDrained,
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
func field[T any](k *driver.QPAttr, bit driver.QPMask, value T) Optional[T] {
	if k.Mask&bit == 0 {
		return Optional[T]{}
	}
	return Set(value)
}

func decode(k *driver.QPAttr) QPAttr {
	return QPAttr{
		State:           Set(QPState(k.State)),
		Port:            field(k, driver.MaskPort, int(k.Port)),
		PKeyIndex:       field(k, driver.MaskPKeyIndex, int(k.PKeyIndex)),
		QKey:            field(k, driver.MaskQKey, k.QKey),
		Access:          field(k, driver.MaskAccess, Access(k.Access)),
		Path:            field(k, driver.MaskPath, pathOf(k.Path)),
		MTU:             field(k, driver.MaskMTU, k.MTU.Bytes()),
		PeerQP:          field(k, driver.MaskDestQP, k.DestQP),
		SendPSN:         field(k, driver.MaskSendPSN, k.SendPSN),
		RecvPSN:         field(k, driver.MaskRecvPSN, k.RecvPSN),
		MaxReads:        field(k, driver.MaskMaxReads, int(k.MaxReads)),
		MaxInboundReads: field(k, driver.MaskMaxInboundReads, int(k.MaxInboundReads)),
		AckTimeout:      field(k, driver.MaskTimeout, k.Timeout.Duration()),
		Retries:         field(k, driver.MaskRetries, int(k.Retries)),
		RNRDelay:        field(k, driver.MaskRNRDelay, k.RNRDelay.Duration()),
		RNRRetries:      field(k, driver.MaskRNRRetries, int(k.RNRRetries)),
	}
}
