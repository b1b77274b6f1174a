package uverbs

import "github.com/goverbs/goverbs/internal/driver"

// A QPState is a state of a QP.
type QPState uint8

// The states. A new QP is in StateInit.
const (
	StateReset = QPState(driver.StateReset)
	StateInit  = QPState(driver.StateInit)  // takes receives, but no packets
	StateRTR   = QPState(driver.StateRTR)   // ready to receive
	StateRTS   = QPState(driver.StateRTS)   // ready to send
	StateSQD   = QPState(driver.StateSQD)   // the send queue is paused
	StateSQE   = QPState(driver.StateSQE)   // a send of an unreliable QP failed; receives go on
	StateError = QPState(driver.StateError) // every request is flushed
)

// String returns the specification's name of the state.
func (s QPState) String() string {
	return nameIn([]string{
		StateReset: "RESET", StateInit: "INIT", StateRTR: "RTR", StateRTS: "RTS",
		StateSQD: "SQD", StateSQE: "SQE", StateError: "ERR",
	}, s, "state")
}

// A step is the attributes that a transition needs and those it also allows.
type step struct{ needs, allows driver.QPMask }

// steps are the transitions of one transport, as the kernel checks them.
type steps struct {
	toInit, toRTR, toRTS step
	running              driver.QPMask // what can change in RTS
	paused               driver.QPMask // what can change in SQD
	cannotPause          bool
	endsAtRTR            bool
	byCM                 bool // The connection manager takes it from INIT to RTS, and there is no way back.
}

const (
	maskPlace     = driver.MaskPKeyIndex | driver.MaskPort
	maskPeer      = driver.MaskPath | driver.MaskMTU | driver.MaskDestQP | driver.MaskRecvPSN
	maskResponder = driver.MaskMaxInboundReads | driver.MaskRNRDelay
	maskRequester = driver.MaskTimeout | driver.MaskRetries | driver.MaskRNRRetries | driver.MaskMaxReads
	maskAccess    = driver.MaskAccess
	maskQKey      = driver.MaskQKey
	maskPKey      = driver.MaskPKeyIndex
	maskPSN       = driver.MaskSendPSN
	maskRNRDelay  = driver.MaskRNRDelay
)

var (
	rcSteps = steps{
		toInit:  step{needs: maskPlace | maskAccess},
		toRTR:   step{maskPeer | maskResponder, maskAccess | maskPKey},
		toRTS:   step{maskPSN | maskRequester, maskAccess | maskRNRDelay},
		running: maskAccess | maskRNRDelay,
		paused:  maskPlace | driver.MaskPath | maskAccess | maskRequester | maskResponder,
	}
	ucSteps = steps{
		toInit:  step{needs: maskPlace | maskAccess},
		toRTR:   step{maskPeer, maskAccess | maskPKey},
		toRTS:   step{maskPSN, maskAccess},
		running: maskAccess,
		paused:  maskPKey | driver.MaskPath | maskAccess,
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
		toRTS:   step{maskPSN, maskQKey | driver.MaskRNRRetries},
		running: maskQKey,
		paused:  udSteps.paused,
	}
	xrcSendSteps = steps{
		toInit:  rcSteps.toInit,
		toRTR:   ucSteps.toRTR,
		toRTS:   step{maskPSN | maskRequester, maskAccess},
		running: maskAccess,
		paused:  maskPlace | driver.MaskPath | maskAccess | maskRequester,
	}
	xrcRecvSteps = steps{
		toInit:  rcSteps.toInit,
		toRTR:   rcSteps.toRTR,
		toRTS:   step{maskPSN | driver.MaskTimeout, maskAccess | maskRNRDelay},
		running: rcSteps.running,
		paused:  maskPlace | driver.MaskPath | maskAccess | driver.MaskTimeout | maskResponder,
	}
	dcInitiatorSteps = steps{
		toInit:      step{needs: maskPlace},
		toRTR:       step{driver.MaskMTU, maskPKey | driver.MaskPath},
		toRTS:       step{maskPSN | maskRequester, maskRNRDelay},
		running:     maskRNRDelay,
		cannotPause: true,
	}
	dcTargetSteps = steps{
		toInit:    rcSteps.toInit,
		toRTR:     step{needs: maskRNRDelay | driver.MaskPath | driver.MaskMTU},
		endsAtRTR: true,
	}
	iwarpSteps = steps{
		toInit: step{needs: driver.MaskPort | maskAccess},
		toRTS:  step{needs: driver.MaskPath | driver.MaskMaxReads},
		byCM:   true,
	}
	rawSteps = steps{toInit: step{needs: driver.MaskPort}}
)

func (qp *QP) steps() *steps {
	if qp.object.dev.attr.IWARP {
		return &iwarpSteps
	}
	return transports[qp.config.Type].steps
}

// between returns the step from one state to another, if there is one.
func (s *steps) between(from, to QPState) (step, bool) {
	type move struct{ from, to QPState }
	switch m := (move{from, to}); {
	case m == move{StateReset, StateInit}:
		return s.toInit, true
	case s.byCM && m == move{StateInit, StateRTS}:
		return s.toRTS, true
	case s.byCM:
		return step{}, to == StateError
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
		return step{allows: driver.MaskNotifyDrained}, !s.cannotPause
	case m == move{StateSQD, StateSQD}:
		return step{allows: s.paused}, true
	}
	return step{}, false
}

var maskNames = map[driver.QPMask]string{
	driver.MaskNotifyDrained: "NotifyDrained", driver.MaskAccess: "Access", driver.MaskPKeyIndex: "PKeyIndex",
	driver.MaskPort: "Port", driver.MaskQKey: "QKey", driver.MaskPath: "Path", driver.MaskMTU: "MTU",
	driver.MaskTimeout: "AckTimeout", driver.MaskRetries: "Retries", driver.MaskRNRRetries: "RNRRetries",
	driver.MaskRecvPSN: "RecvPSN", driver.MaskMaxReads: "MaxReads", driver.MaskRNRDelay: "RNRDelay",
	driver.MaskSendPSN: "SendPSN", driver.MaskMaxInboundReads: "MaxInboundReads", driver.MaskDestQP: "PeerQP",
}

// check names what the kernel would only answer EINVAL to.
func (s *steps) check(kind QPType, from, to QPState, given driver.QPMask) error {
	step, ok := s.between(from, to)
	if !ok && s.byCM {
		return faultf(ErrNotSupported, "on iWARP a QP cannot go from %s to %s; it serves one connection, which "+
			"package rdmacm makes", from, to)
	}
	if !ok {
		return faultf(ErrState, "a QP of type %s cannot go from %s to %s", kind, from, to)
	}
	if missing := step.needs &^ given; missing != 0 {
		return faultf(ErrInvalid, "going from %s to %s on %s also needs %s", from, to, kind,
			joinBits(missing, maskNames))
	}
	if extra := given &^ (step.needs | step.allows | driver.MaskState); extra != 0 {
		return faultf(ErrInvalid, "going from %s to %s on %s does not take %s", from, to, kind,
			joinBits(extra, maskNames))
	}
	return nil
}
