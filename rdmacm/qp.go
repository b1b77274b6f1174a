package rdmacm

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/ucma"
	"github.com/goverbs/goverbs/internal/throttle"
	"github.com/goverbs/goverbs/uverbs"
)

// Params are one side's part of a handshake. The zero value suits most
// networks. [uverbs.QPAttr] explains the fields. They hold for this side's
// queue pair, whatever the peer suggests. Its rights and the reads that it
// serves come from its [uverbs.QPConfig].
type Params struct {
	// PrivateData goes to the peer: up to [MaxConnectData] or [MaxAcceptData] bytes.
	PrivateData []byte

	Retries    uverbs.Optional[int]           // 6 if absent
	RNRRetries uverbs.Optional[int]           // for ever if absent
	RNRDelay   uverbs.Optional[time.Duration] // 640 µs if absent, where librdmacm has 655 ms
	MaxReads   uverbs.Optional[int]           // 16 if absent; lowered to what the peer serves
}

const (
	defaultRetries  = 6 // rxe takes 7 as for ever
	maxRetries      = 7
	defaultRNRDelay = 640 * time.Microsecond
	defaultReads    = 16

	// longestAskedTimeout, 8.6 s, keeps a peer from making its own death take hours to show.
	longestAskedTimeout ibta.TimeoutCode = 21
)

// setup is a handshake's work on a queue pair.
type setup struct {
	qp       *uverbs.QP
	offer    ucma.Params
	rnrDelay time.Duration
	listener *Config // on the side that accepts
	touched  bool
}

func newSetup(route Route, qp *uverbs.QP, p Params, dataLimit int) (*setup, error) {
	if err := cmp.Or(checkPrivateData(p.PrivateData, dataLimit), checkQP(route, qp, uverbs.RC), checkFresh(qp)); err != nil {
		return nil, err
	}
	config, mostReads := qp.Config(), qp.Device().Attributes().MaxReads
	retries, rnrRetries := p.Retries.Or(defaultRetries), p.RNRRetries.Or(maxRetries)
	reads, delay := p.MaxReads.Or(min(defaultReads, mostReads)), p.RNRDelay.Or(defaultRNRDelay)
	if err := cmp.Or(
		checkRange("Retries", retries, maxRetries),
		checkRange("RNRRetries", rnrRetries, maxRetries),
		checkRange("MaxReads", reads, mostReads),
		checkRange("RNRDelay", delay, ibta.LongestRNR.Duration()),
	); err != nil {
		return nil, err
	}
	return &setup{qp: qp, rnrDelay: delay, offer: ucma.Params{
		PrivateData: p.PrivateData, QPN: qp.Number(), SRQ: config.SRQ != nil,
		ReadsOut: uint8(reads), ReadsIn: uint8(config.MaxInboundReads.Or(0)),
		Retries: uint8(retries), RNRRetries: uint8(rnrRetries),
	}}, nil
}

func checkRange[T int | time.Duration](field string, value, most T) error {
	if value < 0 || value > most {
		return invalidf("%s is %v, want 0 to %v", field, value, most)
	}
	return nil
}

func checkQP(route Route, qp *uverbs.QP, want uverbs.QPType) error {
	if qp == nil {
		return invalidf("the QP is nil")
	}
	switch config, device := qp.Config(), qp.Device().Info().Name; {
	case config.Type != want:
		return invalidf("the QP is of type %v, want %v", config.Type, want)
	case device != route.Device || config.Port != route.Port:
		return invalidf("the QP is on %s port %d, and the route leads through %s port %d", device, config.Port, route.Device, route.Port)
	}
	return nil
}

func stateOf(qp *uverbs.QP) (uverbs.QPState, error) {
	var attr uverbs.QPAttr
	err := throttle.Do(func() (err error) {
		attr, err = qp.Query()
		return err
	})
	return attr.State.Or(uverbs.StateReset), err
}

func checkFresh(qp *uverbs.QP) error {
	if qp == nil {
		return nil // checkQP says so
	}
	state, err := stateOf(qp)
	if err == nil && state != uverbs.StateInit {
		return fmt.Errorf("%w: the QP is in %v; reset it, or make a new one", uverbs.ErrState, state)
	}
	return err
}

// agree lowers the read depths to what the peer has offered.
func (s *setup) agree(peer ucma.Params) {
	s.offer.ReadsOut = min(s.offer.ReadsOut, peer.ReadsOut)
	s.offer.ReadsIn = min(s.offer.ReadsIn, peer.ReadsIn)
}

// ready takes the queue pair to RTS, on the path that the kernel has learnt.
func (s *setup) ready(id *ucma.ID) error {
	var attrs [3]abi.QPAttr
	for i, state := range []uverbs.QPState{uverbs.StateInit, uverbs.StateRTR, uverbs.StateRTS} {
		var err error
		if attrs[i], err = id.QPAttr(uint32(state)); err != nil {
			return unlessWithdrawn(err)
		}
	}
	s.touched = true
	for _, step := range s.steps(&attrs[0], &attrs[1], &attrs[2]) {
		if err := modify(s.qp, step); err != nil {
			return err
		}
	}
	return nil
}

func (s *setup) steps(initial, rtr, rts *abi.QPAttr) []uverbs.QPAttr {
	path, timeout := pathOf(rtr.AHAttr), ibta.TimeoutCode(rts.Timeout).Duration()
	if l := s.listener; l != nil {
		path.TrafficClass = cmp.Or(l.TOS, path.TrafficClass)
		longest := longestAskedTimeout.Duration()
		timeout = cmp.Or(l.AckTimeout, min(timeout, longest), longest)
	}
	return []uverbs.QPAttr{{
		PKeyIndex: uverbs.Set(int(initial.PKeyIndex)),
	}, {
		State: uverbs.Set(uverbs.StateRTR), Path: uverbs.Set(path), MTU: uverbs.Set(ibta.MTUCode(rtr.PathMTU).Bytes()),
		PeerQP: uverbs.Set(rtr.DestQPNum), RecvPSN: uverbs.Set(rtr.RQPSN),
		MaxInboundReads: s.qp.Config().MaxInboundReads, RNRDelay: uverbs.Set(s.rnrDelay),
	}, {
		State: uverbs.Set(uverbs.StateRTS), SendPSN: uverbs.Set(rts.SQPSN), AckTimeout: uverbs.Set(timeout),
		Retries: uverbs.Set(int(s.offer.Retries)), RNRRetries: uverbs.Set(int(s.offer.RNRRetries)),
		MaxReads: uverbs.Set(int(s.offer.ReadsOut)),
	}}
}

// abandon follows a failed handshake. A queue pair that never left INIT can
// try again elsewhere.
func (s *setup) abandon(cause error) {
	if s.touched || errors.Is(cause, ucma.ErrDeviceRemoved) {
		halt(s.qp, cause)
	}
}

// halt wakes whoever waits for qp's completions.
func halt(qp *uverbs.QP, cause error) {
	if errors.Is(cause, ucma.ErrDeviceRemoved) {
		qp.Device().MarkLost()
		return
	}
	// This fails only if qp is closed or its device is lost, and then nobody waits.
	_ = modify(qp, uverbs.QPAttr{State: uverbs.Set(uverbs.StateError)})
}

func modify(qp *uverbs.QP, attr uverbs.QPAttr) error {
	return throttle.Do(func() error { return qp.Modify(attr) })
}

func pathOf(a abi.AHAttr) uverbs.Path {
	p := uverbs.Path{LID: a.DLID, Port: int(a.PortNum), ServiceLevel: a.SL, PathBits: a.SrcPathBits, StaticRate: a.StaticRate}
	if a.IsGlobal != 0 {
		p.GID, p.GIDIndex = netip.AddrFrom16(a.GRH.DGID).Unmap(), uverbs.Set(int(a.GRH.SGIDIndex))
		p.FlowLabel, p.TrafficClass, p.HopLimit = a.GRH.FlowLabel, a.GRH.TrafficClass, a.GRH.HopLimit
	}
	return p
}

// activate gives a UD queue pair the Q_Key of the connection manager, and makes
// it ready if it is new.
func activate(id *ucma.ID, qp *uverbs.QP) error {
	attr, err := id.QPAttr(uint32(uverbs.StateInit))
	if err != nil {
		return err
	}
	change := uverbs.QPAttr{QKey: uverbs.Set(attr.QKey)}
	state, err := stateOf(qp)
	if err != nil {
		return err
	}
	if state != uverbs.StateInit {
		return qp.Modify(change)
	}
	change.PKeyIndex = uverbs.Set(int(attr.PKeyIndex))
	if err = qp.Modify(change); err == nil {
		err = qp.Activate()
	}
	if state, _ := stateOf(qp); err != nil && state == uverbs.StateRTS {
		return nil // another goroutine was first
	}
	return err
}
