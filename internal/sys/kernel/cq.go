package kernel

import (
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// A CQSpec describes a completion queue.
type CQSpec struct {
	Depth      int
	Vector     int
	Cookie     Cookie
	Channel    *CompletionChannel // nil for a CQ that is only polled
	Timestamps bool
}

// A CQ is a completion queue.
type CQ struct {
	Handle Handle
	Depth  int
}

// CreateCQ creates a completion queue.
func (c *Context) CreateCQ(s CQSpec, p Payload) (CQ, error) {
	var h uint64
	var depth uint32
	attrs := []ioctl.Attr{
		ioctl.NewObject(abi.AttrCreateCQHandle, &h),
		in(abi.AttrCreateCQCQE, uint32(s.Depth)),
		in(abi.AttrCreateCQUserHandle, s.Cookie),
		in(abi.AttrCreateCQCompVector, uint32(s.Vector)),
		out(abi.AttrCreateCQRespCQE, &depth),
	}
	if s.Channel != nil {
		attrs = append(attrs, object(abi.AttrCreateCQCompChannel, Handle(s.Channel.fd)))
	}
	if s.Timestamps {
		attrs = append(attrs, in(abi.AttrCreateCQFlags, uint32(abi.CQFlagsTimestampCompletion)))
	}
	err := c.Invoke(abi.ObjectCQ, abi.MethodCQCreate, p.after(attrs...)...)
	return CQ{Handle(h), int(depth)}, err
}

// DestroyCQ destroys a completion queue, and with it its unread events.
func (c *Context) DestroyCQ(h Handle) error {
	return c.Invoke(abi.ObjectCQ, abi.MethodCQDestroy,
		object(abi.AttrDestroyCQHandle, h), out(abi.AttrDestroyCQResp, &abi.DestroyCQResp{}))
}

// ResizeCQ returns the depth that was granted.
func (c *Context) ResizeCQ(h Handle, depth int, p Payload) (int, error) {
	var resp abi.ResizeCQResp
	err := c.write(abi.CmdResizeCQ, Bytes(&abi.ResizeCQ{CQHandle: uint32(h), CQE: uint32(depth)}), Bytes(&resp), p)
	return int(resp.CQE), err
}

// ModerateCQ holds an event back for count completions or so many microseconds.
func (c *Context) ModerateCQ(h Handle, count, microseconds uint16) error {
	cmd := abi.ExModifyCQ{CQHandle: uint32(h), AttrMask: abi.CQModerate, Attr: abi.CQModeration{CQCount: count, CQPeriod: microseconds}}
	return c.write(extended|abi.ExCmdModifyCQ, Bytes(&cmd), nil, Payload{})
}

// PrepareArm encodes the request for a completion event.
func (c *Context) PrepareArm(h Handle, solicitedOnly bool) (Prepared, error) {
	return c.prepare(abi.CmdReqNotifyCQ, Bytes(&abi.ReqNotifyCQ{CQHandle: uint32(h), SolicitedOnly: uint32(bit(solicitedOnly))}), nil)
}

func bit(b bool) uint8 {
	if b {
		return 1
	}
	return 0
}
