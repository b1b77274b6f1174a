package ucma

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

func encodeParams(p driver.CMParams) abi.CMConnParam {
	raw := abi.CMConnParam{
		QPNum: p.QPN, QKey: p.QKey, ResponderResources: p.ReadsIn, InitiatorDepth: p.ReadsOut,
		RetryCount: p.Retries, RNRRetryCount: p.RNRRetries, FlowControl: 1, Valid: 1,
	}
	raw.PrivateDataLen = uint8(copy(raw.PrivateData[:], p.PrivateData))
	if p.SRQ {
		raw.SRQ = 1
	}
	return raw
}

func pathOf(a abi.AHAttr) driver.Path {
	return driver.Path{
		Port: a.PortNum, LID: a.DLID, SL: a.SL, PathBits: a.SrcPathBits, StaticRate: a.StaticRate,
		Global: a.IsGlobal != 0, GID: a.GRH.DGID, SourceIndex: a.GRH.SGIDIndex,
		FlowLabel: a.GRH.FlowLabel, HopLimit: a.GRH.HopLimit, TrafficClass: a.GRH.TrafficClass,
	}
}

func decodeEvent(raw *abi.CMEventResp, space driver.PortSpace) driver.CMEvent {
	e := driver.CMEvent{Type: driver.CMEventType(raw.Event), Status: int32(raw.Status)}
	if space == driver.SpaceDatagram {
		ud := raw.Param.UD()
		e.Path = pathOf(ud.AHAttr)
		e.CMParams = driver.CMParams{PrivateData: slices.Clone(ud.PrivateData[:ud.PrivateDataLen]), QPN: ud.QPNum,
			QKey: ud.QKey}
		return e
	}
	conn := raw.Param.Conn()
	e.CMParams = driver.CMParams{
		PrivateData: slices.Clone(conn.PrivateData[:conn.PrivateDataLen]),
		QPN:         conn.QPNum, ReadsIn: conn.ResponderResources, ReadsOut: conn.InitiatorDepth,
		Retries: conn.RetryCount, RNRRetries: conn.RNRRetryCount, SRQ: conn.SRQ != 0,
	}
	return e
}

// dispatch puts an event in the queue of its ID. Only stale credentials are an error.
func (c *channel) dispatch(raw *abi.CMEventResp) error {
	id := c.ids[raw.UID]
	if id == nil {
		return nil
	}
	e := decodeEvent(raw, id.spec.Space)
	switch abi.CMEventType(raw.Event) {
	case abi.CMEventTimewaitExit:
	case abi.CMEventAddrChange:
		// A connection keeps its path, and its retries decide whether that still works.
		if id.listening && id.Err() == nil {
			if err := c.listenAgain(id); errors.Is(err, syscall.EACCES) {
				return err
			}
		}
	case abi.CMEventDeviceRemoval:
		id.end(driver.ErrDeviceRemoved)
	case abi.CMEventConnectRequest:
		return c.dispatchRequest(id, raw.ID, e)
	case abi.CMEventUnreachable:
		// Any failed ARP for the peer sends this to every ID with a route to it (cma_netevent_callback in core/cma.c).
		if id.handshaking {
			id.deliver(e)
		}
	default:
		id.deliver(e)
	}
	if id.unanswered && answers(raw) {
		c.answered(id)
	}
	return nil
}

// answers reports whether an event ends a handshake on iWARP.
func answers(raw *abi.CMEventResp) bool {
	return abi.CMEventType(raw.Event) != abi.CMEventAddrChange
}

func (id *ID) deliver(e driver.CMEvent) {
	id.handshaking = false
	if err := id.events.Write(e); err != nil {
		id.end(fmt.Errorf("connection manager events were lost: %w", err))
	}
}

func (c *channel) dispatchRequest(listener *ID, handle uint32, e driver.CMEvent) error {
	request := newID(driver.CMSpec{Space: listener.spec.Space}, listener.name)
	c.register(request, handle)
	err := c.adopt(request)
	if e.Request = request; listener.events.Write(e) != nil {
		// The backlog is full. Destroying the ID refuses the request, where the
		// kernel's own limit would leave the peer to time out.
		_ = c.release(request) // failing that, it goes with its file
		delete(c.ids, request.cookie)
	}
	return err
}
