package kernel

import (
	"syscall"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// A CQ is the kernel's side of a completion queue. A provider adds the ring.
type CQ struct{ reference }

// CreateCQ creates a completion queue.
func (c *Context) CreateCQ(s driver.CQSpec, p Payload) (CQ, error) {
	var h uint64
	var depth uint32
	attrs := []ioctl.Attr{
		ioctl.NewObject(abi.AttrCreateCQHandle, &h),
		in(abi.AttrCreateCQCQE, uint32(s.Depth)),
		in(abi.AttrCreateCQUserHandle, s.Cookie),
		in(abi.AttrCreateCQCompVector, uint32(s.Vector)),
		out(abi.AttrCreateCQRespCQE, &depth),
	}
	if channel, ok := s.Channel.(interface{ descriptor() int }); ok {
		attrs = append(attrs, object(abi.AttrCreateCQCompChannel, Handle(channel.descriptor())))
	}
	if s.Timestamps {
		attrs = append(attrs, in(abi.AttrCreateCQFlags, uint32(abi.CQFlagsTimestampCompletion)))
	}
	err := c.Invoke(abi.ObjectCQ, abi.MethodCQCreate, p.after(attrs...)...)
	return CQ{reference{c, Handle(h)}}, err
}

// Destroy also discards the CQ's unread events.
func (cq CQ) Destroy() error {
	response := out(abi.AttrDestroyCQResp, &abi.DestroyCQResp{})
	return cq.destroy(abi.ObjectCQ, abi.MethodCQDestroy, abi.AttrDestroyCQHandle, response)
}

func (CQ) Notified() {}

// Resize fails, because only a provider can move the ring.
func (CQ) Resize(int) error { return syscall.EOPNOTSUPP }

// ResizeWith is the kernel's part of a resize.
func (cq CQ) ResizeWith(depth int, p Payload) error {
	cmd := abi.ResizeCQ{CQHandle: uint32(cq.handle), CQE: uint32(depth)}
	return cq.context.write(abi.CmdResizeCQ, Bytes(&cmd), Bytes(&abi.ResizeCQResp{}), p)
}

// Moderate rounds the period up to microseconds.
func (cq CQ) Moderate(count int, period time.Duration) error {
	microseconds := (period + time.Microsecond - 1) / time.Microsecond
	cmd := abi.ExModifyCQ{
		CQHandle: uint32(cq.handle), AttrMask: abi.CQModerate,
		Attr: abi.CQModeration{CQCount: uint16(count), CQPeriod: uint16(microseconds)},
	}
	return cq.context.write(extended|abi.ExCmdModifyCQ, Bytes(&cmd), nil, Payload{})
}

// PrepareArm encodes the request for a completion event.
func (cq CQ) PrepareArm(solicitedOnly bool) (Prepared, error) {
	cmd := abi.ReqNotifyCQ{CQHandle: uint32(cq.handle), SolicitedOnly: uint32(bit(solicitedOnly))}
	return cq.context.prepare(abi.CmdReqNotifyCQ, Bytes(&cmd), nil, Brief)
}
