package uverbs

import (
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// A QPState is a state of a QP.
type QPState uint8

// The states. A new QP is in StateInit.
const (
	StateReset = QPState(kernel.StateReset)
	StateInit  = QPState(kernel.StateInit)  // takes receives, but no packets
	StateRTR   = QPState(kernel.StateRTR)   // ready to receive
	StateRTS   = QPState(kernel.StateRTS)   // ready to send
	StateSQD   = QPState(kernel.StateSQD)   // the send queue is paused
	StateSQE   = QPState(kernel.StateSQE)   // a send of an unreliable QP failed; receives go on
	StateError = QPState(kernel.StateError) // every request is flushed
)

// String returns the specification's name of the state.
func (s QPState) String() string {
	return nameIn([]string{
		StateReset: "RESET", StateInit: "INIT", StateRTR: "RTR", StateRTS: "RTS",
		StateSQD: "SQD", StateSQE: "SQE", StateError: "ERR",
	}, s, "state")
}

// A step is the attributes that a transition needs and those it also allows.
type step struct{ needs, allows kernel.QPMask }

// steps are the transitions of one transport, as the kernel checks them.
type steps struct {
	toInit, toRTR, toRTS step
	running              kernel.QPMask // what can change in RTS
	paused               kernel.QPMask // what can change in SQD
	cannotPause          bool
	endsAtRTR            bool
}

const (
	maskPlace     = kernel.MaskPKeyIndex | kernel.MaskPort
	maskPeer      = kernel.MaskPath | kernel.MaskMTU | kernel.MaskDestQP | kernel.MaskRecvPSN
	maskResponder = kernel.MaskMaxInboundReads | kernel.MaskRNRDelay
	maskRequester = kernel.MaskTimeout | kernel.MaskRetries | kernel.MaskRNRRetries | kernel.MaskMaxReads
	maskAccess    = kernel.MaskAccess
	maskQKey      = kernel.MaskQKey
	maskPKey      = kernel.MaskPKeyIndex
	maskPSN       = kernel.MaskSendPSN
	maskRNRDelay  = kernel.MaskRNRDelay
)

var (
	rcSteps = steps{
		toInit:  step{needs: maskPlace | maskAccess},
		toRTR:   step{maskPeer | maskResponder, maskAccess | maskPKey},
		toRTS:   step{maskPSN | maskRequester, maskAccess | maskRNRDelay},
		running: maskAccess | maskRNRDelay,
		paused:  maskPlace | kernel.MaskPath | maskAccess | maskRequester | maskResponder,
	}
	ucSteps = steps{
		toInit:  step{needs: maskPlace | maskAccess},
		toRTR:   step{maskPeer, maskAccess | maskPKey},
		toRTS:   step{maskPSN, maskAccess},
		running: maskAccess,
		paused:  maskPKey | kernel.MaskPath | maskAccess,
	}
	udSteps = steps{
		toInit:  step{needs: maskPlace | maskQKey},
		toRTR:   step{allows: maskPKey | maskQKey},
		toRTS:   step{maskPSN, maskQKey},
		running: maskQKey,
		paused:  maskPKey | maskQKey,
	}
	srdSteps = steps{
		toInit:  udSteps.toInit,
		toRTR:   udSteps.toRTR,
		toRTS:   step{maskPSN, maskQKey | kernel.MaskRNRRetries},
		running: maskQKey,
		paused:  udSteps.paused,
	}
	xrcSendSteps = steps{
		toInit:  rcSteps.toInit,
		toRTR:   ucSteps.toRTR,
		toRTS:   step{maskPSN | maskRequester, maskAccess},
		running: maskAccess,
		paused:  maskPlace | kernel.MaskPath | maskAccess | maskRequester,
	}
	xrcRecvSteps = steps{
		toInit:  rcSteps.toInit,
		toRTR:   rcSteps.toRTR,
		toRTS:   step{maskPSN | kernel.MaskTimeout, maskAccess | maskRNRDelay},
		running: rcSteps.running,
		paused:  maskPlace | kernel.MaskPath | maskAccess | kernel.MaskTimeout | maskResponder,
	}
	dcInitiatorSteps = steps{
		toInit:      step{needs: maskPlace},
		toRTR:       step{kernel.MaskMTU, maskPKey | kernel.MaskPath},
		toRTS:       step{maskPSN | maskRequester, maskRNRDelay},
		running:     maskRNRDelay,
		cannotPause: true,
	}
	dcTargetSteps = steps{
		toInit:    rcSteps.toInit,
		toRTR:     step{needs: maskRNRDelay | kernel.MaskPath | kernel.MaskMTU},
		endsAtRTR: true,
	}
	rawSteps = steps{toInit: step{needs: kernel.MaskPort}}
)

// between returns the step from one state to another, if there is one.
func (s *steps) between(from, to QPState) (step, bool) {
	type move struct{ from, to QPState }
	switch m := (move{from, to}); {
	case m == move{StateReset, StateInit}:
		return s.toInit, true
	case m == move{StateInit, StateRTR}:
		return s.toRTR, true
	case s.endsAtRTR:
		return step{}, false
	case to == StateReset, to == StateError && from != StateReset:
		return step{}, true
	case m == move{StateInit, StateInit}:
		return step{allows: s.toInit.needs}, true
	case m == move{StateRTR, StateRTS}:
		return s.toRTS, true
	case m == move{StateRTS, StateRTS}, m == move{StateSQD, StateRTS}, m == move{StateSQE, StateRTS}:
		return step{allows: s.running}, true
	case m == move{StateRTS, StateSQD}:
		return step{allows: kernel.MaskNotifyDrained}, !s.cannotPause
	case m == move{StateSQD, StateSQD}:
		return step{allows: s.paused}, true
	}
	return step{}, false
}

var maskNames = map[kernel.QPMask]string{
	kernel.MaskNotifyDrained: "NotifyDrained", kernel.MaskAccess: "Access", kernel.MaskPKeyIndex: "PKeyIndex",
	kernel.MaskPort: "Port", kernel.MaskQKey: "QKey", kernel.MaskPath: "Path", kernel.MaskMTU: "MTU",
	kernel.MaskTimeout: "AckTimeout", kernel.MaskRetries: "Retries", kernel.MaskRNRRetries: "RNRRetries",
	kernel.MaskRecvPSN: "RecvPSN", kernel.MaskMaxReads: "MaxReads", kernel.MaskRNRDelay: "RNRDelay",
	kernel.MaskSendPSN: "SendPSN", kernel.MaskMaxInboundReads: "MaxInboundReads", kernel.MaskDestQP: "PeerQP",
}

// checkTransition names what the kernel would only answer EINVAL to.
func checkTransition(kind QPType, from, to QPState, given kernel.QPMask) error {
	step, ok := transports[kind].steps.between(from, to)
	if !ok {
		return faultf(ErrState, "a QP of type %s cannot go from %s to %s", kind, from, to)
	}
	if missing := step.needs &^ given; missing != 0 {
		return faultf(ErrInvalid, "going from %s to %s on %s also needs %s", from, to, kind, joinBits(missing, maskNames))
	}
	if extra := given &^ (step.needs | step.allows | kernel.MaskState); extra != 0 {
		return faultf(ErrInvalid, "going from %s to %s on %s does not take %s", from, to, kind, joinBits(extra, maskNames))
	}
	return nil
}
