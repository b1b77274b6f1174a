package kernel

import (
	"os"

	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// An SRQSpec describes a shared receive queue. XRCD and CQ are NoHandle except
// for one of an XRC domain.
type SRQSpec struct {
	PD, XRCD, CQ  Handle
	Depth, MaxSGE int
	Cookie        Cookie
}

// An SRQ is a shared receive queue.
type SRQ struct {
	Handle Handle
	Number uint32 // of an XRC SRQ
}

// CreateSRQ creates a shared receive queue.
func (c *Context) CreateSRQ(s SRQSpec, p Payload) (SRQ, error) {
	var h uint64
	var depth, maxSGE, number uint32
	kind := abi.SRQTypeBasic
	if s.XRCD != NoHandle {
		kind = abi.SRQTypeXRC
	}
	attrs := []ioctl.Attr{
		ioctl.NewObject(abi.AttrCreateSRQHandle, &h),
		object(abi.AttrCreateSRQPDHandle, s.PD),
		ioctl.Const(abi.AttrCreateSRQType, uint64(kind)),
		in(abi.AttrCreateSRQUserHandle, s.Cookie),
		in(abi.AttrCreateSRQMaxWR, uint32(s.Depth)),
		in(abi.AttrCreateSRQMaxSGE, uint32(s.MaxSGE)),
		in(abi.AttrCreateSRQLimit, uint32(0)),
		out(abi.AttrCreateSRQRespMaxWR, &depth),
		out(abi.AttrCreateSRQRespMaxSGE, &maxSGE),
		out(abi.AttrCreateSRQRespSRQNum, &number),
	}
	attrs = withObject(attrs, abi.AttrCreateSRQXRCDHandle, s.XRCD)
	attrs = withObject(attrs, abi.AttrCreateSRQCQHandle, s.CQ)
	err := c.Invoke(abi.ObjectSRQ, abi.MethodSRQCreate, p.after(attrs...)...)
	return SRQ{Handle(h), number}, err
}

// DestroySRQ destroys a shared receive queue.
func (c *Context) DestroySRQ(h Handle) error {
	return c.Invoke(abi.ObjectSRQ, abi.MethodSRQDestroy,
		object(abi.AttrDestroySRQHandle, h), out(abi.AttrDestroySRQResp, &abi.DestroySRQResp{}))
}

// ResizeSRQ changes the depth of a shared receive queue.
func (c *Context) ResizeSRQ(h Handle, depth int, p Payload) error {
	return c.write(abi.CmdModifySRQ, Bytes(&abi.ModifySRQ{SRQHandle: uint32(h), AttrMask: abi.SRQMaxWR, MaxWR: uint32(depth)}), nil, p)
}

// SetSRQLimit asks for an event when fewer than limit receives are left.
func (c *Context) SetSRQLimit(h Handle, limit int, p Payload) error {
	return c.write(abi.CmdModifySRQ, Bytes(&abi.ModifySRQ{SRQHandle: uint32(h), AttrMask: abi.SRQLimit, SRQLimit: uint32(limit)}), nil, p)
}

// QuerySRQLimit returns the limit, which is zero once its event has come.
func (c *Context) QuerySRQLimit(h Handle) (int, error) {
	var resp abi.QuerySRQResp
	err := c.write(abi.CmdQuerySRQ, Bytes(&abi.QuerySRQ{SRQHandle: uint32(h)}), Bytes(&resp), Payload{})
	return int(resp.SRQLimit), err
}

// NoFile stands for the file of an XRC domain that is not shared.
const NoFile = ^uintptr(0)

// OpenXRCD opens the XRC domain of fd's inode, and creates it if need be.
func (c *Context) OpenXRCD(fd uintptr) (Handle, error) {
	var resp abi.OpenXRCDResp
	err := c.write(abi.CmdOpenXRCD, Bytes(&abi.OpenXRCD{FD: uint32(fd), Oflags: uint32(os.O_CREATE)}), Bytes(&resp), Payload{})
	return Handle(resp.XRCDHandle), err
}

// DestroyXRCD lets go of an XRC domain.
func (c *Context) DestroyXRCD(h Handle) error {
	return c.Invoke(abi.ObjectXRCD, abi.MethodXRCDDestroy, object(abi.AttrDestroyXRCDHandle, h))
}
