package uverbs

import (
	"cmp"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
)

const (
	defaultRNRDelay = 640 * time.Microsecond
)

// ConnectOptions tune a connection. The zero value suits most networks.
// [QPAttr] and [Path] explain the fields. UC has no acknowledgements
// or reads, so only those of the path apply to it.
type ConnectOptions struct {
	AckTimeout Optional[time.Duration] // [Attributes.DefaultAckTimeout] if absent
	Retries    Optional[int]           // [Attributes.DefaultRetries] if absent
	RNRDelay   Optional[time.Duration] // 640 µs if absent
	RNRRetries Optional[int]           // for ever if absent

	// MaxReads is the peer's [Endpoint.MaxInboundReads] if absent, or the
	// device's limit if that is lower.
	MaxReads Optional[int]

	FlowLabel    uint32
	TrafficClass uint8
	HopLimit     uint8
	ServiceLevel uint8
}

// Endpoint returns what a peer needs to reach the QP. It settles the QP's own
// address, if the config left that open.
func (qp *QP) Endpoint() (e Endpoint, err error) {
	err = qp.change("get endpoint", false, func() (err error) {
		if qp.config.Type == DCTarget && !qp.attached {
			return faultf(ErrState, "a DCTarget has no number until it is activated")
		}
		e, err = qp.endpoint()
		return err
	})
	return e, err
}

func (qp *QP) endpoint() (Endpoint, error) {
	d, c := qp.object.dev, &qp.config
	if d.attr.IWARP {
		return Endpoint{}, errOnlyByCM
	}
	port, err := d.knownPort(qp.port)
	if err != nil {
		return Endpoint{}, err
	}
	source, settled := qp.source.Get()
	if !settled {
		if source, err = d.chooseSource(qp.ownSource()); err != nil {
			return Endpoint{}, err
		}
	}
	qp.source, qp.announced = Set(source), Set(port)
	return Endpoint{
		Type: c.Type, GID: source.Addr, LID: port.LID, QP: qp.Number(), PSN: qp.psn, MTU: min(c.MTU, port.MTU),
		QKey: qp.qkey, DCKey: c.DCKey, MaxInboundReads: c.MaxInboundReads,
	}, nil
}

// Connect connects a new or reset QP of type RC, UC or XRC to a peer, and makes it ready to send. The peer does
// the same with this QP's Endpoint; until it has, requests to it use up their retries. It replaces the calls of
// ibv_modify_qp to RTR and RTS.
//
// On Ethernet it may ask the network for the next hop, which takes about a
// second to fail.
func (qp *QP) Connect(peer Endpoint, opts ConnectOptions) error {
	return qp.change("connect", false, func() error {
		if err := qp.checkPeer(&peer, opts); err != nil {
			return err
		}
		return qp.bringUp(&peer, peer.Path(), opts)
	})
}

func (qp *QP) checkPeer(peer *Endpoint, opts ConnectOptions) error {
	kind := qp.config.Type
	own := qp.source.Or(GID{Addr: qp.config.Source}).Addr
	wanted, connects := transports[kind].peer.Get()
	switch {
	case qp.object.dev.attr.IWARP:
		return errOnlyByCM
	case !connects:
		return faultf(ErrInvalid, "a QP of type %s has no single peer; call Activate", kind)
	case peer.Type != wanted:
		return faultf(ErrInvalid, "the peer's QP is of type %s, and must be %s", peer.Type, wanted)
	case !peer.GID.IsValid() && peer.LID == 0:
		return faultf(ErrInvalid, "the peer's Endpoint has neither GID nor LID")
	case peer.GID.IsMulticast():
		return faultf(ErrInvalid, "the peer's GID %s is a group's, which only UD can reach", peer.GID)
	case own.IsValid() && peer.GID.IsValid() && own.Is4() != plain(peer.GID).Is4() && peer.LID == 0:
		return faultf(ErrUnreachable, "the QP's address %s and the peer's %s are of different IP versions; set "+
			"QPConfig.Source on one side", own, peer.GID)
	case peer.QP == 0:
		return faultf(ErrInvalid, "the peer's Endpoint has no QP number")
	case opts.MaxReads.Or(0) > peer.MaxInboundReads.Or(opts.MaxReads.Or(0)):
		return faultf(ErrInvalid, "MaxReads is %d, and the peer serves %d at once", opts.MaxReads.value,
			peer.MaxInboundReads.value)
	}
	return peer.check()
}

// Activate makes a new or reset QP ready, if it is of a type that has no single
// peer: UD, SRD, DC or RawPacket.
func (qp *QP) Activate() error { return qp.ActivateWith(ConnectOptions{}) }

// ActivateWith is Activate with options. A DCInitiator takes the timeout, the retries and MaxReads. A DCTarget takes
// RNRDelay, and the fields of the path that its replies take, such as TrafficClass. SRD takes RNRRetries. An option
// that the QP's type does not take is refused.
func (qp *QP) ActivateWith(opts ConnectOptions) error {
	return qp.change("activate", false, func() error {
		kind := qp.config.Type
		t := &transports[kind]
		if t.peer.present {
			return faultf(ErrInvalid, "a QP of type %s has one peer; call Connect", kind)
		}
		takes := t.steps.toRTR.needs | t.steps.toRTS.needs | t.steps.toRTS.allows&driver.MaskRNRRetries
		if extra := opts.mask() &^ takes; extra != 0 {
			return faultf(ErrInvalid, "a QP of type %s does not take the options %s", kind, joinBits(extra, maskNames))
		}
		if kind != DCInitiator && kind != DCTarget {
			return qp.bringUp(&Endpoint{}, Path{}, opts)
		}
		// The path of a DC QP gives only its own side: port, source address
		// and hop limit. The kernel resolves it all the same.
		own, err := qp.endpoint()
		if err != nil {
			return err
		}
		if kind == DCTarget { // It answers initiators in other subnets too.
			opts.HopLimit = cmp.Or(opts.HopLimit, defaultHopLimit)
		}
		return qp.bringUp(&Endpoint{}, own.Path(), opts)
	})
}

// mask returns the attributes for which an option is set.
func (o *ConnectOptions) mask() (mask driver.QPMask) {
	for bit, set := range map[driver.QPMask]bool{
		driver.MaskTimeout: o.AckTimeout.present, driver.MaskRetries: o.Retries.present,
		driver.MaskRNRDelay: o.RNRDelay.present, driver.MaskRNRRetries: o.RNRRetries.present,
		driver.MaskMaxReads: o.MaxReads.present,
		driver.MaskPath:     o.FlowLabel != 0 || o.TrafficClass != 0 || o.HopLimit != 0 || o.ServiceLevel != 0,
	} {
		if set {
			mask |= bit
		}
	}
	return mask
}

// bringUp goes from INIT through RTR to RTS, with whatever each step needs.
func (qp *QP) bringUp(peer *Endpoint, path Path, opts ConnectOptions) error {
	d, c := qp.object.dev, &qp.config
	if state := qp.knownState(); state != StateInit {
		return faultf(ErrState, "the QP is in %s, not in INIT; call Reset to use it anew", state)
	}
	port, err := qp.portState(qp.port)
	if err != nil {
		return err
	}
	qp.announced = Set(port)
	mtu := min(c.MTU, port.MTU)
	path.FlowLabel, path.TrafficClass = opts.FlowLabel, opts.TrafficClass
	path.HopLimit, path.ServiceLevel = opts.HopLimit, opts.ServiceLevel
	attr := QPAttr{
		State: Set(StateRTR), Path: Set(path), MTU: Set(min(mtu, cmp.Or(peer.MTU, mtu))),
		PeerQP: Set(peer.QP), RecvPSN: Set(peer.PSN), SendPSN: Set(qp.psn), MaxInboundReads: c.MaxInboundReads,
		MaxReads:   Set(opts.MaxReads.Or(min(peer.MaxInboundReads.Or(defaultReads), d.attr.MaxReads))),
		AckTimeout: Set(opts.AckTimeout.Or(d.attr.DefaultAckTimeout)),
		Retries:    Set(opts.Retries.Or(d.attr.DefaultRetries)),
		RNRDelay:   Set(opts.RNRDelay.Or(defaultRNRDelay)), RNRRetries: Set(opts.RNRRetries.Or(maxRetries)),
	}
	asked := opts.mask() & driver.MaskRNRRetries
	if err := qp.advance(&attr, asked); err != nil || transports[c.Type].steps.endsAtRTR {
		return err
	}
	attr.State = Set(StateRTS)
	return qp.advance(&attr, asked)
}
