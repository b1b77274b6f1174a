package kernel

import (
	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// A QPType is one of abi's QPType constants.
type QPType uint32

// A QPSpec describes a queue pair. Handles that it lacks are NoHandle.
type QPSpec struct {
	Type                          QPType
	PD, XRCD, SendCQ, RecvCQ, SRQ Handle
	Cap                           abi.QPCap
	Cookie                        Cookie
}

// A QP is a queue pair.
type QP struct {
	Handle Handle
	Number uint32
	Cap    abi.QPCap
}

// CreateQP creates a queue pair, in the RESET state. Each request says itself
// whether it is signalled.
func (c *Context) CreateQP(s QPSpec, p Payload) (QP, error) {
	var qp QP
	var h uint64
	attrs := []ioctl.Attr{
		ioctl.NewObject(abi.AttrCreateQPHandle, &h),
		ioctl.Const(abi.AttrCreateQPType, uint64(s.Type)),
		in(abi.AttrCreateQPUserHandle, s.Cookie),
		in(abi.AttrCreateQPCap, s.Cap),
		out(abi.AttrCreateQPRespCap, &qp.Cap),
		out(abi.AttrCreateQPRespQPNum, &qp.Number),
	}
	attrs = withObject(attrs, abi.AttrCreateQPPDHandle, s.PD)
	attrs = withObject(attrs, abi.AttrCreateQPXRCDHandle, s.XRCD)
	attrs = withObject(attrs, abi.AttrCreateQPSendCQHandle, s.SendCQ)
	attrs = withObject(attrs, abi.AttrCreateQPRecvCQHandle, s.RecvCQ)
	attrs = withObject(attrs, abi.AttrCreateQPSRQHandle, s.SRQ)
	err := c.Invoke(abi.ObjectQP, abi.MethodQPCreate, p.after(attrs...)...)
	qp.Handle = Handle(h)
	return qp, err
}

// OpenQP takes a reference to an XRC receive QP of a domain.
func (c *Context) OpenQP(xrcd Handle, number uint32, cookie Cookie) (Handle, error) {
	cmd := abi.OpenQP{UserHandle: uint64(cookie), PDHandle: uint32(xrcd), QPN: number, QPType: uint8(abi.QPTypeXRCTgt)}
	var resp abi.CreateQPResp
	err := c.write(abi.CmdOpenQP, Bytes(&cmd), Bytes(&resp), Payload{})
	return Handle(resp.QPHandle), err
}

// DestroyQP destroys a queue pair. It fails with EBUSY while another command
// uses the handle.
func (c *Context) DestroyQP(h Handle) error {
	return c.Invoke(abi.ObjectQP, abi.MethodQPDestroy,
		object(abi.AttrDestroyQPHandle, h), out(abi.AttrDestroyQPResp, &abi.DestroyQPResp{}))
}

// PrepareDoorbell encodes a POST_SEND of no requests, which makes a software
// device look at its ring.
func (c *Context) PrepareDoorbell(h Handle) (Prepared, error) {
	cmd := abi.PostSend{QPHandle: uint32(h), WQESize: uint32(len(Bytes(&abi.SendWR{})))}
	return c.prepare(abi.CmdPostSend, Bytes(&cmd), Bytes(&abi.PostSendResp{}))
}

// A QPState is a state of the kernel's ib_qp_state.
type QPState uint8

// The states.
const (
	StateReset QPState = abi.QPStateReset
	StateInit  QPState = abi.QPStateInit
	StateRTR   QPState = abi.QPStateRTR
	StateRTS   QPState = abi.QPStateRTS
	StateSQD   QPState = abi.QPStateSQD
	StateSQE   QPState = abi.QPStateSQE
	StateError QPState = abi.QPStateErr
)

// A QPMask says which fields of a QPAttr count.
type QPMask uint32

// The attributes.
const (
	MaskState           QPMask = abi.QPAttrState
	MaskNotifyDrained   QPMask = abi.QPAttrEnSQDAsyncNotify
	MaskAccess          QPMask = abi.QPAttrAccessFlags
	MaskPKeyIndex       QPMask = abi.QPAttrPKeyIndex
	MaskPort            QPMask = abi.QPAttrPort
	MaskQKey            QPMask = abi.QPAttrQKey
	MaskPath            QPMask = abi.QPAttrAV
	MaskMTU             QPMask = abi.QPAttrPathMTU
	MaskTimeout         QPMask = abi.QPAttrTimeout
	MaskRetries         QPMask = abi.QPAttrRetryCnt
	MaskRNRRetries      QPMask = abi.QPAttrRNRRetry
	MaskRecvPSN         QPMask = abi.QPAttrRQPSN
	MaskMaxReads        QPMask = abi.QPAttrMaxQPRdAtomic
	MaskRNRDelay        QPMask = abi.QPAttrMinRNRTimer
	MaskSendPSN         QPMask = abi.QPAttrSQPSN
	MaskMaxInboundReads QPMask = abi.QPAttrMaxDestRdAtomic
	MaskDestQP          QPMask = abi.QPAttrDestQPN
)

// A QPAttr holds the attributes of a queue pair.
type QPAttr struct {
	Mask                      QPMask
	State                     QPState
	Access                    Access
	PKeyIndex                 uint16
	Port                      uint8
	QKey                      uint32
	Path                      Path
	MTU                       ibta.MTUCode
	Timeout                   ibta.TimeoutCode
	RNRDelay                  ibta.RNRCode
	Retries, RNRRetries       uint8
	RecvPSN, SendPSN, DestQP  uint32
	MaxReads, MaxInboundReads uint8
}

// MovesTo reports whether a asks for the state s.
func (a *QPAttr) MovesTo(s QPState) bool { return a.Mask&MaskState != 0 && a.State == s }

// ModifyQP changes attributes. With a path on Ethernet it resolves the
// neighbour, which can take a second.
func (c *Context) ModifyQP(h Handle, a *QPAttr, p Payload) error {
	cmd := abi.ExModifyQP{Base: abi.ModifyQP{
		Dest: a.Path.dest(), QPHandle: uint32(h), AttrMask: uint32(a.Mask), QKey: a.QKey,
		RQPSN: a.RecvPSN, SQPSN: a.SendPSN, DestQPNum: a.DestQP, QPAccessFlags: uint32(a.Access),
		PKeyIndex: a.PKeyIndex, QPState: uint8(a.State), PathMTU: uint8(a.MTU),
		EnSQDAsyncNotify: bit(a.Mask&MaskNotifyDrained != 0),
		MaxRdAtomic:      a.MaxReads, MaxDestRdAtomic: a.MaxInboundReads, MinRNRTimer: uint8(a.RNRDelay),
		PortNum: a.Port, Timeout: uint8(a.Timeout), RetryCnt: a.Retries, RNRRetry: a.RNRRetries,
	}}
	if len(p.Out) > 0 { // only the extended command has a response
		return c.write(extended|abi.CmdModifyQP, Bytes(&cmd), Bytes(&abi.ExModifyQPResp{}), p)
	}
	return c.write(abi.CmdModifyQP, Bytes(&cmd.Base), nil, p)
}

// QueryQP reads the attributes in mask.
func (c *Context) QueryQP(h Handle, mask QPMask) (QPAttr, error) {
	var r abi.QueryQPResp
	err := c.write(abi.CmdQueryQP, Bytes(&abi.QueryQP{QPHandle: uint32(h), AttrMask: uint32(mask)}), Bytes(&r), Payload{})
	return QPAttr{
		Mask: mask, State: QPState(r.QPState), Access: Access(r.QPAccessFlags), PKeyIndex: r.PKeyIndex,
		Port: r.PortNum, QKey: r.QKey, Path: pathOf(r.Dest), MTU: ibta.MTUCode(r.PathMTU),
		Timeout: ibta.TimeoutCode(r.Timeout), RNRDelay: ibta.RNRCode(r.MinRNRTimer),
		Retries: r.RetryCnt, RNRRetries: r.RNRRetry, RecvPSN: r.RQPSN, SendPSN: r.SQPSN, DestQP: r.DestQPNum,
		MaxReads: r.MaxRdAtomic, MaxInboundReads: r.MaxDestRdAtomic,
	}, err
}
