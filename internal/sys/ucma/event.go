package ucma

import (
	"errors"
	"slices"

	"github.com/goverbs/goverbs/internal/sys/abi"
)

// Event is something that happened to an ID.
type Event struct {
	Type abi.CMEventType
	// Status is a negative errno, a reason for rejection, or a lookup status.
	Status int32
	Params
	// Path leads to a datagram service or a multicast group.
	Path abi.AHAttr
	// Request is the new ID of a connection request. The reader must close it.
	Request *ID
}

// Params is what one side tells the other in a handshake. In an Event the two
// read depths are already turned to the receiver's point of view.
type Params struct {
	PrivateData         []byte
	QPN, QKey           uint32
	ReadsIn, ReadsOut   uint8
	Retries, RNRRetries uint8
	SRQ                 bool
}

func (p Params) encode() abi.CMConnParam {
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

func decodeEvent(raw *abi.CMEventResp, space PortSpace) Event {
	e := Event{Type: abi.CMEventType(raw.Event), Status: int32(raw.Status)}
	if space == Datagram {
		ud := raw.Param.UD()
		e.Path = ud.AHAttr
		e.Params = Params{PrivateData: slices.Clone(ud.PrivateData[:ud.PrivateDataLen]), QPN: ud.QPNum, QKey: ud.QKey}
		return e
	}
	conn := raw.Param.Conn()
	e.Params = Params{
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
	switch e := decodeEvent(raw, id.space); e.Type {
	case abi.CMEventAddrChange, abi.CMEventTimewaitExit:
		// Neither changes what the ID can do.
	case abi.CMEventDeviceRemoval:
		id.end(ErrDeviceRemoved)
	case abi.CMEventConnectRequest:
		return c.dispatchRequest(id, raw.ID, e)
	default:
		if err := id.events.Write(e); err != nil {
			id.end(errors.Join(errors.New("connection manager events were lost"), err))
		}
	}
	return nil
}

func (c *channel) dispatchRequest(listener *ID, handle uint32, e Event) error {
	e.Request = newID(listener.space, eventCapacity)
	c.register(e.Request, handle)
	err := c.adopt(e.Request)
	if listener.events.Write(e) != nil {
		// The backlog is full. Destroying the ID refuses the request, where the
		// kernel's own limit would leave the peer to time out.
		_ = c.release(e.Request) // failing that, it goes with its file
		delete(c.ids, e.Request.cookie)
	}
	return err
}
