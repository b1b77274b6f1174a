package fabric

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/ibta"
)

// The kernel sends a message that needs an answer so often, at this interval.
const (
	cmAttempts = 16
	cmTimeout  = 4295 * time.Millisecond
)

// defaultPathTimeout is the acknowledgement timeout of a path whose identifier asks for none: 268 ms.
const defaultPathTimeout ibta.TimeoutCode = 16

// An exchange is one side of a handshake and of the connection that follows.
type exchange struct {
	to       *Port
	peer     *cmID // once it has been heard from
	passive  *cmID // of the side that connects: what its request has become
	pipe     pipe
	repeater *timer
	answer   func() // what a repeated message from the peer gets

	psn, peerPSN uint32
	peerQP       uint32
	timeout      ibta.TimeoutCode
}

// become changes the state, which ends the repeating of the last message.
func (id *cmID) become(state cmState) {
	if id.state = state; id.exchange != nil {
		id.f.stop(&id.repeater)
	}
}

// send sends a message once.
func (id *cmID) send(arrive func()) { id.f.carry(id.port, id.to, &id.pipe, arrive) }

// repeat sends a message until the state changes. If that never happens, the identifier ends with an event.
func (id *cmID) repeat(attempts int, arrive func(), failure driver.CMEventType) {
	if attempts == 0 {
		id.become(cmOver)
		id.fail(failure, syscall.ETIMEDOUT)
		return
	}
	id.send(arrive)
	id.repeater = id.f.after(cmTimeout, func() { id.repeat(attempts-1, arrive, failure) })
}

// received turns parameters to the receiver's point of view, and pads their private data.
func received(p driver.CMParams, room int) driver.CMParams {
	p.ReadsIn, p.ReadsOut = p.ReadsOut, p.ReadsIn
	p.PrivateData = append(make([]byte, 0, room), p.PrivateData...)[:room]
	return p
}

func (id *cmID) datagram() bool { return id.spec.Space == driver.SpaceDatagram }

// room returns the one of two sizes that is for the identifier's port space.
func (id *cmID) room(connected, datagram int) int {
	if id.datagram() {
		return datagram
	}
	return connected
}

func (id *cmID) Connect(ctx context.Context, p driver.CMParams) error {
	return id.command(ctx, func() error {
		if id.state != cmIdle || id.mtu == 0 {
			return syscall.EINVAL
		}
		x := &exchange{
			to: id.f.named[id.remote.Addr()], psn: id.f.luck.Uint32() & psnMask,
			timeout: cmp.Or(id.spec.AckTimeout, defaultPathTimeout),
		}
		id.exchange, id.state = x, cmRequestSent
		request, local, mtu := received(p, id.room(ibta.ConnectData, ibta.LookupData)), id.local, id.mtu
		id.repeat(cmAttempts, func() { id.requestArrives(x, request, local, mtu) }, driver.CMUnreachable)
		return nil
	})
}

// requestArrives runs on the listener's host. By then the sender may have moved on from the exchange x.
func (id *cmID) requestArrives(x *exchange, p driver.CMParams, from netip.AddrPort, mtu int) {
	if x.passive != nil {
		if answer := x.passive.answer; answer != nil {
			answer()
		}
		return
	}
	host := x.to.device.host
	listener := host.listener(id.spec.Space, id.remote)
	request := host.newID(driver.CMSpec{Space: id.spec.Space, TOS: id.spec.TOS, ReuseAddr: true})
	request.state, request.port, request.local, request.remote, request.mtu = cmRequestReceived, x.to, id.remote, from, mtu
	request.exchange = &exchange{
		to: id.port, peer: id, psn: id.f.luck.Uint32() & psnMask, peerPSN: x.psn, peerQP: p.QPN, timeout: x.timeout,
	}
	x.passive = request
	switch old := request.predecessor(); {
	case listener == nil || x.to.device.model == EFA:
		request.reject(ibta.RejectInvalidServiceID, nil)
	case old != nil:
		request.reject(ibta.RejectStaleConnection, nil)
		old.disconnect()
	case listener.events.len < listener.spec.Backlog:
		request.origin = listener.origin
		listener.raise(driver.CMEvent{Type: driver.CMConnectRequest, CMParams: p, Request: request})
		return
	}
	request.close()
}

// predecessor returns the connection that the host still has to the same queue pair of the peer, or nil.
func (id *cmID) predecessor() *cmID {
	for _, other := range id.host.ids {
		connected := other.state >= cmReplySent && other.state <= cmDisconnecting
		if connected && !id.datagram() && other.to == id.to && other.peerQP == id.peerQP {
			return other
		}
	}
	return nil
}

// current reports whether a message from peer belongs to the exchange that the identifier is in.
func (id *cmID) current(peer *cmID) bool {
	return id.exchange != nil && (id.passive == peer || id.peer == peer)
}

func (id *cmID) Reject(ctx context.Context, privateData []byte) error {
	return id.command(ctx, func() error {
		if id.state != cmRequestReceived {
			return syscall.EINVAL
		}
		id.reject(ibta.RejectConsumer, privateData)
		return nil
	})
}

func (id *cmID) reject(reason ibta.RejectReason, privateData []byte) {
	params := received(driver.CMParams{PrivateData: privateData}, id.room(ibta.RejectData, ibta.AnswerData))
	e := driver.CMEvent{Type: driver.CMRejected, Status: int32(reason), CMParams: params}
	if id.datagram() {
		if e.Type, e.Status = driver.CMUnreachable, int32(ibta.LookupRejected); reason == ibta.RejectInvalidServiceID {
			e.Status = int32(ibta.LookupUnsupported)
		}
	}
	id.become(cmOver)
	x := id.exchange
	x.answer = func() {
		id.f.carry(id.port, x.to, &x.pipe, func() {
			if peer := cmp.Or(x.peer, x.passive); peer != nil && peer.current(id) && peer.state != cmOver {
				peer.become(cmOver)
				peer.raise(e)
			}
		})
	}
	x.answer()
}

func (id *cmID) Accept(ctx context.Context, p driver.CMParams) error {
	return id.command(ctx, func() error {
		if id.state != cmRequestReceived {
			return syscall.EINVAL
		}
		reply := received(p, id.room(ibta.AcceptData, ibta.AnswerData))
		arrive := func() { id.peer.replyArrives(id, reply) }
		id.answer = func() { id.send(arrive) }
		if id.datagram() {
			id.become(cmOver)
			id.answer()
			return nil
		}
		id.become(cmReplySent)
		id.repeat(cmAttempts, arrive, driver.CMUnreachable)
		return nil
	})
}

func (id *cmID) replyArrives(from *cmID, p driver.CMParams) {
	switch {
	case !id.current(from):
	case id.state != cmRequestSent:
		if id.answer != nil {
			id.answer()
		}
	case id.datagram():
		id.become(cmOver)
		p.QKey = datagramQKey
		id.raise(driver.CMEvent{Type: driver.CMEstablished, CMParams: p, Path: id.path(id.to)})
	default:
		id.become(cmReplyReceived)
		id.peer, id.peerQP, id.peerPSN = from, p.QPN, from.psn
		id.raise(driver.CMEvent{Type: driver.CMConnectResponse, CMParams: p})
	}
}

func (id *cmID) QPAttr(ctx context.Context, state driver.QPState) (attr driver.QPAttr, err error) {
	err = id.command(ctx, func() error {
		switch {
		case id.datagram():
			attr.QKey = datagramQKey
		case id.exchange == nil || id.state == cmOver:
			return syscall.EINVAL
		default:
			attr = driver.QPAttr{
				Path: id.path(id.to), Timeout: id.timeout, DestQP: id.peerQP, RecvPSN: id.peerPSN, SendPSN: id.psn,
			}
			attr.MTU, _ = ibta.EncodeMTU(id.mtu)
		}
		attr.State, attr.PKeyIndex = state, id.port.fullMember()
		return nil
	})
	return attr, err
}

// fullMember returns the index of the partition that the port's IP addresses are in: the first in which it is a
// full member.
func (p *Port) fullMember() uint16 {
	const full = 0x8000
	return uint16(max(slices.IndexFunc(p.pkeys, func(key uint16) bool { return key > full }), 0))
}

func (id *cmID) Establish(ctx context.Context) error {
	return id.command(ctx, func() error {
		if id.state != cmReplyReceived {
			return syscall.EINVAL
		}
		id.become(cmEstablished)
		peer := id.peer
		id.answer = func() {
			id.send(func() {
				if peer.state == cmReplySent {
					peer.become(cmEstablished)
					peer.raise(driver.CMEvent{Type: driver.CMEstablished})
				}
			})
		}
		id.answer()
		return nil
	})
}

func (id *cmID) Disconnect(ctx context.Context) error {
	return id.command(ctx, func() error {
		id.disconnect()
		return nil
	})
}

// disconnect sends DREQ, or answers the peer's.
func (id *cmID) disconnect() {
	switch id.state {
	case cmEstablished:
		id.become(cmDisconnecting)
		id.repeat(cmAttempts, func() { id.peer.disconnectArrives(id) }, driver.CMDisconnected)
	case cmDisconnected:
		id.become(cmOver)
		id.confirmDisconnect(id.peer)
	default:
	}
}

func (id *cmID) disconnectArrives(from *cmID) {
	if id.current(from) && id.state >= cmReplySent && id.state <= cmDisconnecting {
		id.become(cmDisconnected)
		id.raise(driver.CMEvent{Type: driver.CMDisconnected})
	} else if id.state != cmDisconnected { // A host answers for a connection that it does not know.
		id.confirmDisconnect(from)
	}
}

func (id *cmID) confirmDisconnect(peer *cmID) {
	id.f.carry(id.port, peer.port, new(pipe), func() {
		if peer.state == cmDisconnecting {
			peer.become(cmOver)
			peer.raise(driver.CMEvent{Type: driver.CMDisconnected})
		}
	})
}

// leave tells the peer, once, that the identifier is being destroyed.
func (id *cmID) leave() {
	switch {
	case id.state == cmRequestSent && !id.datagram():
		id.reject(ibta.RejectTimeout, nil)
	case id.state >= cmRequestReceived && id.state <= cmReplyReceived:
		id.reject(ibta.RejectConsumer, nil)
	default:
		id.disconnect()
	}
}
