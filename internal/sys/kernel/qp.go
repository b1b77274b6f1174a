package kernel

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// qpTypes has the kernel's number for each transport. A vendor's own is told apart by the payload.
var qpTypes = [...]uint64{
	driver.RC: abi.QPTypeRC, driver.UC: abi.QPTypeUC, driver.UD: abi.QPTypeUD,
	driver.XRCSend: abi.QPTypeXRCIni, driver.XRCRecv: abi.QPTypeXRCTgt, driver.RawPacket: abi.QPTypeRawPacket,
	driver.SRD: abi.QPTypeDriver, driver.DCInitiator: abi.QPTypeDriver, driver.DCTarget: abi.QPTypeDriver,
}

// A QP is the kernel's side of a queue pair. By itself it has no queues.
type QP struct {
	reference
	number uint32
}

// CreateQP creates a queue pair, in the RESET state. Each request says itself
// whether it is signalled. A provider may raise the sizes in s.Cap.
func (c *Context) CreateQP(s driver.QPSpec, p Payload) (QP, error) {
	var h uint64
	var number uint32
	attrs := []ioctl.Attr{
		ioctl.NewObject(abi.AttrCreateQPHandle, &h),
		ioctl.Const(abi.AttrCreateQPType, qpTypes[s.Type]),
		in(abi.AttrCreateQPUserHandle, s.Cookie),
		in(abi.AttrCreateQPCap, abi.QPCap{
			MaxSendWR: s.Cap.MaxSendWR, MaxRecvWR: s.Cap.MaxRecvWR,
			MaxSendSGE: s.Cap.MaxSendSGE, MaxRecvSGE: s.Cap.MaxRecvSGE, MaxInlineData: s.Cap.MaxInlineData,
		}),
		out(abi.AttrCreateQPRespCap, &abi.QPCap{}),
		out(abi.AttrCreateQPRespQPNum, &number),
	}
	attrs = withObject(attrs, abi.AttrCreateQPPDHandle, s.PD)
	attrs = withObject(attrs, abi.AttrCreateQPXRCDHandle, s.XRCD)
	attrs = withObject(attrs, abi.AttrCreateQPSendCQHandle, s.SendCQ)
	attrs = withObject(attrs, abi.AttrCreateQPRecvCQHandle, s.RecvCQ)
	attrs = withObject(attrs, abi.AttrCreateQPSRQHandle, s.SRQ)
	err := c.Invoke(abi.ObjectQP, abi.MethodQPCreate, p.after(attrs...)...)
	return QP{reference{c, Handle(h)}, number}, err
}

func (qp QP) Number() uint32 { return qp.number }

func (QP) SendQueue() driver.SendQueue { return nil }
func (QP) RecvQueue() driver.RecvQueue { return nil }
func (QP) Failed()                     {}
func (QP) Attach()                     {}
func (QP) Detach()                     {}
func (QP) Reset()                      {}
func (QP) Busy() error                 { return nil }
func (QP) Release()                    {}

// Destroy fails with EBUSY while another command uses the handle.
func (qp QP) Destroy() error {
	response := out(abi.AttrDestroyQPResp, &abi.DestroyQPResp{})
	return qp.destroy(abi.ObjectQP, abi.MethodQPDestroy, abi.AttrDestroyQPHandle, response)
}

// PrepareDoorbell encodes a POST_SEND of no requests, which makes a software
// device look at its ring. The provider knows how long its driver takes for that.
func (qp QP) PrepareDoorbell(takes Duration) (Prepared, error) {
	cmd := abi.PostSend{QPHandle: uint32(qp.handle), WQESize: uint32(len(Bytes(&abi.SendWR{})))}
	return qp.context.prepare(abi.CmdPostSend, Bytes(&cmd), Bytes(&abi.PostSendResp{}), takes)
}

func (qp QP) Modify(a *driver.QPAttr) error { return qp.ModifyWith(a, Payload{}) }

// ModifyWith is Modify with a payload.
func (qp QP) ModifyWith(a *driver.QPAttr, p Payload) error {
	cmd := abi.ExModifyQP{Base: abi.ModifyQP{
		Dest: destOf(a.Path), QPHandle: uint32(qp.handle), AttrMask: uint32(a.Mask), QKey: a.QKey,
		RQPSN: a.RecvPSN, SQPSN: a.SendPSN, DestQPNum: a.DestQP, QPAccessFlags: uint32(a.Access),
		PKeyIndex: a.PKeyIndex, QPState: uint8(a.State), PathMTU: uint8(a.MTU),
		EnSQDAsyncNotify: bit(a.Mask&driver.MaskNotifyDrained != 0),
		MaxRdAtomic:      a.MaxReads, MaxDestRdAtomic: a.MaxInboundReads, MinRNRTimer: uint8(a.RNRDelay),
		PortNum: a.Port, Timeout: uint8(a.Timeout), RetryCnt: a.Retries, RNRRetry: a.RNRRetries,
	}}
	if len(p.Out) > 0 { // Only the extended command has a response.
		return qp.context.write(extended|abi.CmdModifyQP, Bytes(&cmd), Bytes(&abi.ExModifyQPResp{}), p)
	}
	return qp.context.write(abi.CmdModifyQP, Bytes(&cmd.Base), nil, p)
}

func (qp QP) Query(mask driver.QPMask) (driver.QPAttr, error) {
	cmd := abi.QueryQP{QPHandle: uint32(qp.handle), AttrMask: uint32(mask)}
	var r abi.QueryQPResp
	err := qp.context.write(abi.CmdQueryQP, Bytes(&cmd), Bytes(&r), Payload{})
	return driver.QPAttr{
		Mask: mask, State: driver.QPState(r.QPState), Access: driver.Access(r.QPAccessFlags), PKeyIndex: r.PKeyIndex,
		Port: r.PortNum, QKey: r.QKey, Path: pathOf(r.Dest), MTU: ibta.MTUCode(r.PathMTU),
		Timeout: ibta.TimeoutCode(r.Timeout), RNRDelay: ibta.RNRCode(r.MinRNRTimer),
		Retries: r.RetryCnt, RNRRetries: r.RNRRetry, RecvPSN: r.RQPSN, SendPSN: r.SQPSN, DestQP: r.DestQPNum,
		MaxReads: r.MaxRdAtomic, MaxInboundReads: r.MaxDestRdAtomic,
	}, err
}

func (qp QP) AttachMulticast(g driver.Group) error {
	cmd := abi.AttachMcast{GID: g.GID, QPHandle: uint32(qp.handle), Mlid: g.LID}
	return qp.context.write(abi.CmdAttachMcast, Bytes(&cmd), nil, Payload{})
}

func (qp QP) DetachMulticast(g driver.Group) error {
	cmd := abi.DetachMcast{GID: g.GID, QPHandle: uint32(qp.handle), Mlid: g.LID}
	return qp.context.write(abi.CmdDetachMcast, Bytes(&cmd), nil, Payload{})
}
