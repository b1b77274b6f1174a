package rdmacm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/internal/throttle"
	"github.com/goverbs/goverbs/uverbs"
)

// Params are one side's part of a handshake. The zero value suits most
// networks. [uverbs.QPAttr] explains the fields.
//
// They hold for this side's queue pair, whatever the peer suggests, and for that
// alone. A peer on librdmacm takes its own retry counts from the handshake, where
// it always finds 6 retries and RNR retries for ever. iWARP has no such
// retries or delay, and refuses them.
//
// The queue pair's rights, the reads that it serves and its largest MTU come
// from its [uverbs.QPConfig]. A Source, GIDIndex or P_Key there that is not the
// route's is refused.
type Params struct {
	// PrivateData goes to the peer: up to [MaxConnectData] or [MaxAcceptData] bytes.
	PrivateData []byte

	Retries    uverbs.Optional[int]           // the device's [uverbs.Attributes.DefaultRetries] if absent
	RNRRetries uverbs.Optional[int]           // for ever if absent
	RNRDelay   uverbs.Optional[time.Duration] // 640 µs if absent, where librdmacm has 655 ms
	MaxReads   uverbs.Optional[int]           // 16 if absent; lowered to what the peer serves
}

const (
	peersRetries    = 6 // rxe takes 7 as for ever
	maxRetries      = 7
	defaultRNRDelay = 640 * time.Microsecond
	defaultReads    = 16

	// longestAskedTimeout, 8.6 s, keeps a peer from making its own death take hours to show.
	longestAskedTimeout ibta.TimeoutCode = 21
)

// setup is a handshake's work on a queue pair.
type setup struct {
	qp                  *uverbs.QP
	offer               driver.CMParams
	retries, rnrRetries int
	rnrDelay            time.Duration
	listener            *Config // on the side that accepts
	touched             bool
}

func newSetup(ctx context.Context, on *path, qp *uverbs.QP, p Params, cfg Config, dataLimit int) (*setup, error) {
	if err := cmp.Or(checkPrivateData(p.PrivateData, dataLimit), checkQP(on, qp, uverbs.RC)); err != nil {
		return nil, err
	}
	config, device := qp.Config(), qp.Device().Attributes()
	s := &setup{
		qp: qp, retries: p.Retries.Or(device.DefaultRetries), rnrRetries: p.RNRRetries.Or(maxRetries),
		rnrDelay: p.RNRDelay.Or(defaultRNRDelay),
	}
	reads := p.MaxReads.Or(min(defaultReads, device.MaxReads))
	s.offer = driver.CMParams{
		PrivateData: p.PrivateData, QPN: qp.Number(), SRQ: config.SRQ != nil,
		ReadsOut: uint8(reads), ReadsIn: uint8(config.MaxInboundReads.Or(0)),
		Retries: peersRetries, RNRRetries: maxRetries, IWARP: device.IWARP,
	}
	if err := p.checkIWARP(cfg); err != nil && device.IWARP {
		return nil, err
	}
	err := cmp.Or(
		checkRange("Retries", s.retries, maxRetries),
		checkRange("RNRRetries", s.rnrRetries, maxRetries),
		checkRange("MaxReads", reads, device.MaxReads),
		checkRange("RNRDelay", s.rnrDelay, ibta.LongestRNR.Duration()))
	if err != nil {
		return nil, err
	}
	// The end of ctx is no wrong argument. The handshake reports it.
	if err := checkFresh(ctx, qp); err != nil && ctx.Err() == nil {
		return nil, err
	}
	return s, nil
}

func checkRange[T int | time.Duration](field string, value, most T) error {
	if value < 0 || value > most {
		return invalidf("%s is %v, want 0 to %v", field, value, most)
	}
	return nil
}

func checkQP(on *path, qp *uverbs.QP, want uverbs.QPType) error {
	if qp == nil {
		return invalidf("the QP is nil")
	}
	config := qp.Config()
	switch source := config.Source; {
	case config.Type != want:
		return invalidf("the QP is of type %v, want %v", config.Type, want)
	case qp.Device().Host() != on.host:
		return invalidf("the QP is on another host than Config.Host")
	case !on.uses(qp.Device()) || config.Port != on.Port:
		return invalidf("the QP is on %s port %d, and the route leads through %s port %d", qp.Device(), config.Port,
			on.Device, on.Port)
	case want == uverbs.RC && source.IsValid() && source != on.Local.Addr().WithZone("") && isRoCE(qp):
		return invalidf("the QP's Source is %v, and the route leaves from %v; set Config.Source to match", source,
			on.Local.Addr())
	}
	return nil
}

func isRoCE(qp *uverbs.QP) bool {
	port, _ := qp.Device().Port(qp.Config().Port)
	return port.LinkLayer == uverbs.LinkEthernet
}

// checkChoices refuses a QP whose config asks for a P_Key or a GID other than those that the connection manager chose.
func checkChoices(qp *uverbs.QP, pkeyIndex uint16, path driver.Path) error {
	config := qp.Config()
	if config.PKey != 0 && config.PKeyIndex != int(pkeyIndex) {
		return invalidf("the QP's P_Key %#x has the index %d, and the route's has %d; connect through the address "+
			"of that partition",
			uint16(config.PKey), config.PKeyIndex, pkeyIndex)
	}
	index, fixed := config.GIDIndex.Get()
	if !fixed || !path.Global || index == int(path.SourceIndex) {
		return nil
	}
	// An index that was only filled in for a Source can be out of date, but it does not choose RoCE v1.
	gids, err := qp.Device().GIDs()
	if slices.ContainsFunc(gids, func(g uverbs.GID) bool {
		return g.Port == config.Port && g.Index == index && g.Addr == config.Source && g.Type != uverbs.GIDRoCEv2
	}) {
		return invalidf("the QP's GIDIndex is %d, and the route leaves from %d; leave it out, and set Config.Source",
			index, path.SourceIndex)
	}
	return err
}

// A flush must not wait behind the set-up of other connections.
var setups, flushes = throttle.New(), throttle.New()

func stateOf(ctx context.Context, qp *uverbs.QP) (uverbs.QPState, error) {
	var attr uverbs.QPAttr
	err := setups.Do(ctx, func() (err error) {
		attr, err = qp.Query()
		return err
	})
	return attr.State.Or(uverbs.StateReset), err
}

func checkFresh(ctx context.Context, qp *uverbs.QP) error {
	state, err := stateOf(ctx, qp)
	if err == nil && state != uverbs.StateInit {
		return fmt.Errorf("%w: the QP is in %v; close its earlier Conn and then reset it, or make a new one",
			uverbs.ErrState, state)
	}
	return err
}

// agree lowers the read depths to what the peer has offered.
func (s *setup) agree(peer driver.CMParams) {
	s.offer.ReadsOut = min(s.offer.ReadsOut, peer.ReadsOut)
	s.offer.ReadsIn = min(s.offer.ReadsIn, peer.ReadsIn)
}

// ready takes the queue pair to RTS, on the path that the kernel has learnt.
func (s *setup) ready(ctx context.Context, id driver.CMID) error {
	var attrs [3]driver.QPAttr
	for i, state := range []driver.QPState{driver.StateInit, driver.StateRTR, driver.StateRTS} {
		var err error
		if attrs[i], err = id.QPAttr(ctx, state); err != nil {
			return unlessWithdrawn(err)
		}
	}
	initial, rtr, rts := &attrs[0], &attrs[1], &attrs[2]
	if err := checkChoices(s.qp, initial.PKeyIndex, rtr.Path); err != nil {
		return err
	}
	return setups.Do(ctx, func() error {
		s.touched = true
		for _, step := range s.steps(initial, rtr, rts) {
			if err := s.qp.Modify(step); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *setup) steps(initial, rtr, rts *driver.QPAttr) []uverbs.QPAttr {
	path, timeout := verbsPath(rtr.Path), rts.Timeout.Duration()
	if l := s.listener; l != nil {
		path.TrafficClass = cmp.Or(l.TOS, path.TrafficClass)
		longest := longestAskedTimeout.Duration()
		timeout = cmp.Or(l.AckTimeout, min(timeout, longest), longest)
	}
	return []uverbs.QPAttr{{
		PKeyIndex: uverbs.Set(int(initial.PKeyIndex)),
	}, {
		State: uverbs.Set(uverbs.StateRTR), Path: uverbs.Set(path), MTU: uverbs.Set(rtr.MTU.Bytes()),
		PeerQP: uverbs.Set(rtr.DestQP), RecvPSN: uverbs.Set(rtr.RecvPSN),
		MaxInboundReads: s.qp.Config().MaxInboundReads, RNRDelay: uverbs.Set(s.rnrDelay),
	}, {
		State: uverbs.Set(uverbs.StateRTS), SendPSN: uverbs.Set(rts.SendPSN), AckTimeout: uverbs.Set(timeout),
		Retries: uverbs.Set(s.retries), RNRRetries: uverbs.Set(s.rnrRetries),
		MaxReads: uverbs.Set(int(s.offer.ReadsOut)),
	}}
}

// abandon follows a failed handshake. A queue pair that never left INIT can
// try again elsewhere.
func (s *setup) abandon(cause error) {
	if s.touched || errors.Is(cause, driver.ErrDeviceRemoved) {
		halt(s.qp, cause)
	}
}

// halt wakes whoever waits for qp's completions.
func halt(qp *uverbs.QP, cause error) {
	if errors.Is(cause, driver.ErrDeviceRemoved) {
		qp.Device().MarkLost()
		return
	}
	// This fails only if qp is closed or its device is lost, and then nobody waits.
	_ = flushes.Do(context.Background(), func() error {
		return qp.Fail(fmt.Errorf("its connection has ended: %w", cause))
	})
}

func verbsPath(a driver.Path) uverbs.Path {
	p := uverbs.Path{LID: a.LID, Port: int(a.Port), ServiceLevel: a.SL, PathBits: a.PathBits, StaticRate: a.StaticRate}
	if a.Global {
		p.GID, p.GIDIndex = netip.AddrFrom16(a.GID).Unmap(), uverbs.Set(int(a.SourceIndex))
		p.FlowLabel, p.TrafficClass, p.HopLimit = a.FlowLabel, a.TrafficClass, a.HopLimit
	}
	return p
}

// activate gives a UD queue pair the Q_Key of the connection manager, and makes
// it ready if it is new.
func activate(ctx context.Context, id driver.CMID, qp *uverbs.QP) error {
	attr, err := id.QPAttr(ctx, driver.StateInit)
	if err != nil {
		return err
	}
	state, err := stateOf(ctx, qp)
	if err = cmp.Or(err, checkChoices(qp, attr.PKeyIndex, driver.Path{})); err != nil {
		return err
	}
	change := uverbs.QPAttr{QKey: uverbs.Set(attr.QKey)}
	if state != uverbs.StateInit {
		return qp.Modify(change)
	}
	change.PKeyIndex = uverbs.Set(int(attr.PKeyIndex))
	if err = qp.Modify(change); err == nil {
		err = qp.Activate()
	}
	if state, _ := stateOf(ctx, qp); err != nil && state == uverbs.StateRTS {
		return nil // another goroutine was first
	}
	return err
}
