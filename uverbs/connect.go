package uverbs

import (
	"cmp"
	"time"
)

const (
	defaultAckTimeout = 250 * time.Millisecond
	defaultRetries    = 6 // rxe takes 7 as for ever, and so would never notice a dead peer
	defaultRNRDelay   = 640 * time.Microsecond
)

// ConnectOptions tune a connection. The zero value suits most networks.
// [QPAttr] and [Path] explain the fields.
type ConnectOptions struct {
	AckTimeout Optional[time.Duration] // 268 ms if absent
	Retries    Optional[int]           // 6 if absent, so a dead peer is noticed in about 2 s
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
	port, err := d.queryPort(qp.port)
	if err != nil {
		return Endpoint{}, err
	}
	source, ok := qp.fixedSource()
	if !ok {
		if source, err = d.chooseSource(sourceWish{port: qp.port}); err != nil {
			return Endpoint{}, err
		}
		qp.source = Set(source)
	}
	return Endpoint{
		Type: c.Type, GID: source.Addr, LID: port.LID, QP: qp.Number(), PSN: qp.psn, MTU: min(c.MTU, port.MTU),
		QKey: qp.qkey, DCKey: c.DCKey, MaxInboundReads: c.MaxInboundReads,
	}, nil
}

// Connect connects a new or reset QP of type RC, UC or XRC to a peer, and makes
// it ready to send. The peer does the same with this QP's Endpoint; until it
// has, requests to it use up their retries.
//
// On Ethernet it may ask the network for the next hop, which takes about a
// second to fail.
func (qp *QP) Connect(peer Endpoint, opts ConnectOptions) error {
	return qp.change("connect", false, func() error {
		if err := qp.checkPeer(&peer, opts); err != nil {
			return err
		}
		path, err := qp.pathTo(&peer)
		if err != nil {
			return err
		}
		path.FlowLabel, path.TrafficClass, path.HopLimit, path.ServiceLevel = opts.FlowLabel, opts.TrafficClass, opts.HopLimit, opts.ServiceLevel
		return qp.bringUp(&peer, path, opts)
	})
}

func (qp *QP) checkPeer(peer *Endpoint, opts ConnectOptions) error {
	kind := qp.config.Type
	wanted, connects := transports[kind].peer.Get()
	switch {
	case !connects:
		return faultf(ErrInvalid, "a QP of type %s has no single peer; call Activate", kind)
	case peer.Type != wanted:
		return faultf(ErrInvalid, "the peer's QP is of type %s, and must be %s", peer.Type, wanted)
	case !peer.GID.IsValid() && peer.LID == 0:
		return faultf(ErrInvalid, "the peer's Endpoint has neither GID nor LID")
	case peer.GID.IsMulticast():
		return faultf(ErrInvalid, "the peer's GID %s is a group's, which only UD can reach", peer.GID)
	case peer.QP == 0:
		return faultf(ErrInvalid, "the peer's Endpoint has no QP number")
	case opts.MaxReads.Or(0) > peer.MaxInboundReads.Or(opts.MaxReads.Or(0)):
		return faultf(ErrInvalid, "MaxReads is %d, and the peer serves %d at once", opts.MaxReads.value, peer.MaxInboundReads.value)
	}
	return peer.check()
}

// pathTo leaves the global header out within an InfiniBand subnet.
func (qp *QP) pathTo(peer *Endpoint) (Path, error) {
	path := peer.Path()
	if qp.object.dev.links[qp.port-1].globalOnly || peer.LID == 0 || !peer.GID.IsValid() {
		if own, ok := qp.fixedSource(); ok && peer.GID.IsValid() && own.Addr.Is4() != plain(peer.GID).Is4() {
			return path, faultf(ErrUnreachable, "the QP's address %s and the peer's %s are of different IP versions; set QPConfig.Source on one side", own.Addr, peer.GID)
		}
		return path, nil
	}
	own, err := qp.endpoint()
	if mine, theirs := own.GID.As16(), peer.GID.As16(); [8]byte(mine[:]) == [8]byte(theirs[:]) {
		path = Path{LID: peer.LID}
	}
	return path, err
}

// Activate makes a new or reset QP ready, if it is of a type that has no single
// peer: UD, SRD, DC or RawPacket.
func (qp *QP) Activate() error {
	return qp.change("activate", false, func() error {
		kind := qp.config.Type
		if transports[kind].peer.present {
			return faultf(ErrInvalid, "a QP of type %s has one peer; call Connect", kind)
		}
		if kind != DCInitiator && kind != DCTarget {
			return qp.bringUp(&Endpoint{}, Path{}, ConnectOptions{})
		}
		// The path of a DC QP gives only its own side: port, source address
		// and hop limit. The kernel resolves it all the same.
		own, err := qp.endpoint()
		if err != nil {
			return err
		}
		return qp.bringUp(&Endpoint{}, own.Path(), ConnectOptions{})
	})
}

// bringUp goes from INIT through RTR to RTS, with whatever each step needs.
func (qp *QP) bringUp(peer *Endpoint, path Path, opts ConnectOptions) error {
	d, c := qp.object.dev, &qp.config
	if state := qp.knownState(); state != StateInit {
		return faultf(ErrState, "the QP is in %s, not in INIT; call Reset to use it anew", state)
	}
	port, err := d.queryPort(qp.port)
	if err != nil {
		return err
	}
	mtu := min(c.MTU, port.MTU)
	attr := QPAttr{
		State: Set(StateRTR), Path: Set(path), MTU: Set(min(mtu, cmp.Or(peer.MTU, mtu))),
		PeerQP: Set(peer.QP), RecvPSN: Set(peer.PSN), SendPSN: Set(qp.psn), MaxInboundReads: c.MaxInboundReads,
		MaxReads:   Set(opts.MaxReads.Or(min(peer.MaxInboundReads.Or(defaultReads), d.attr.MaxReads))),
		AckTimeout: Set(opts.AckTimeout.Or(defaultAckTimeout)), Retries: Set(opts.Retries.Or(defaultRetries)),
		RNRDelay: Set(opts.RNRDelay.Or(defaultRNRDelay)), RNRRetries: Set(opts.RNRRetries.Or(maxRetries)),
	}
	if err := qp.modify(&attr, true); err != nil || transports[c.Type].steps.endsAtRTR {
		return err
	}
	attr.State = Set(StateRTS)
	return qp.modify(&attr, true)
}
