package kernel

import (
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// AllocPD creates a protection domain.
func (c *Context) AllocPD(p Payload) (Handle, error) {
	var resp abi.AllocPDResp
	err := c.write(abi.CmdAllocPD, Bytes(&abi.AllocPD{}), Bytes(&resp), p)
	return Handle(resp.PDHandle), err
}

// DestroyPD destroys a protection domain.
func (c *Context) DestroyPD(h Handle) error {
	return c.Invoke(abi.ObjectPD, abi.MethodPDDestroy, object(abi.AttrDestroyPDHandle, h))
}

// Access is a set of the kernel's access flags.
type Access uint32

// An MRSpec describes a registration.
type MRSpec struct {
	PD     Handle
	Start  uint64 // an address, or an offset into device memory or a dma-buf
	Length uint64
	IOVA   uint64 // the address by which requests know the first byte
	Access Access
}

// An MR is a registration.
type MR struct {
	Handle     Handle
	LKey, RKey uint32
}

// RegisterMR registers memory of this process.
func (c *Context) RegisterMR(s MRSpec) (MR, error) {
	cmd := abi.RegMR{Start: s.Start, Length: s.Length, HCAVa: s.IOVA, PDHandle: uint32(s.PD), AccessFlags: uint32(s.Access)}
	var resp abi.RegMRResp
	err := c.write(abi.CmdRegMR, Bytes(&cmd), Bytes(&resp), Payload{})
	return MR{Handle(resp.MRHandle), resp.LKey, resp.RKey}, err
}

// MRChanges says which parts of a registration change.
type MRChanges uint32

// The parts of a registration.
const (
	ChangeMemory MRChanges = abi.MRReregTrans
	ChangePD     MRChanges = abi.MRReregPD
	ChangeAccess MRChanges = abi.MRReregAccess
)

// ReregisterMR changes a registration. It keeps its handle.
func (c *Context) ReregisterMR(h Handle, changes MRChanges, s MRSpec) (MR, error) {
	cmd := abi.ReregMR{
		MRHandle: uint32(h), Flags: uint32(changes),
		Start: s.Start, Length: s.Length, HCAVa: s.IOVA, PDHandle: uint32(s.PD), AccessFlags: uint32(s.Access),
	}
	var resp abi.ReregMRResp
	err := c.write(abi.CmdReregMR, Bytes(&cmd), Bytes(&resp), Payload{})
	return MR{h, resp.LKey, resp.RKey}, err
}

// RegisterDMABuf registers a range of the dma-buf fd.
func (c *Context) RegisterDMABuf(fd uintptr, s MRSpec) (MR, error) {
	var mr MR
	var h uint64
	err := c.Invoke(abi.ObjectMR, abi.MethodRegDMABufMR,
		ioctl.NewObject(abi.AttrRegDMABufMRHandle, &h),
		object(abi.AttrRegDMABufMRPDHandle, s.PD),
		in(abi.AttrRegDMABufMROffset, s.Start),
		in(abi.AttrRegDMABufMRLength, s.Length),
		in(abi.AttrRegDMABufMRIOVA, s.IOVA),
		in(abi.AttrRegDMABufMRFD, uint32(fd)),
		in(abi.AttrRegDMABufMRAccessFlags, s.Access),
		out(abi.AttrRegDMABufMRRespLKey, &mr.LKey),
		out(abi.AttrRegDMABufMRRespRKey, &mr.RKey))
	mr.Handle = Handle(h)
	return mr, err
}

// RegisterDM registers a range of device memory, whose addresses start at zero.
func (c *Context) RegisterDM(dm Handle, s MRSpec) (MR, error) {
	var mr MR
	var h uint64
	err := c.Invoke(abi.ObjectMR, abi.MethodDMMRReg,
		ioctl.NewObject(abi.AttrRegDMMRHandle, &h),
		object(abi.AttrRegDMMRPDHandle, s.PD),
		object(abi.AttrRegDMMRDMHandle, dm),
		in(abi.AttrRegDMMROffset, s.Start),
		in(abi.AttrRegDMMRLength, s.Length),
		in(abi.AttrRegDMMRAccessFlags, s.Access|Access(abi.AccessZeroBased)),
		out(abi.AttrRegDMMRRespLKey, &mr.LKey),
		out(abi.AttrRegDMMRRespRKey, &mr.RKey))
	mr.Handle = Handle(h)
	return mr, err
}

// DestroyMR ends a registration.
func (c *Context) DestroyMR(h Handle) error {
	return c.Invoke(abi.ObjectMR, abi.MethodMRDestroy, object(abi.AttrDestroyMRHandle, h))
}

// Prefetch faults in ranges of on-demand registrations, and waits for that.
func (c *Context) Prefetch(pd Handle, forWriting bool, ranges []abi.SGE) error {
	advice := abi.AdviseMRAdvicePrefetch
	if forWriting {
		advice = abi.AdviseMRAdvicePrefetchWrite
	}
	return c.Invoke(abi.ObjectMR, abi.MethodAdviseMR,
		object(abi.AttrAdviseMRPDHandle, pd),
		ioctl.Const(abi.AttrAdviseMRAdvice, uint64(advice)),
		in(abi.AttrAdviseMRFlags, uint32(abi.AdviseMRFlagFlush)),
		ioctl.In(abi.AttrAdviseMRSGEList, sliceBytes(ranges)))
}

// An MWType is 1 or 2.
type MWType uint8

// The types of memory window.
const (
	MWType1 MWType = abi.MWType1
	MWType2 MWType = abi.MWType2
)

// An MW is a memory window.
type MW struct {
	Handle Handle
	RKey   uint32
}

// AllocMW creates a memory window.
func (c *Context) AllocMW(pd Handle, t MWType, p Payload) (MW, error) {
	var resp abi.AllocMWResp
	err := c.write(abi.CmdAllocMW, Bytes(&abi.AllocMW{PDHandle: uint32(pd), MWType: uint8(t)}), Bytes(&resp), p)
	return MW{Handle(resp.MWHandle), resp.RKey}, err
}

// DestroyMW destroys a memory window.
func (c *Context) DestroyMW(h Handle) error {
	return c.Invoke(abi.ObjectMW, abi.MethodMWDestroy, object(abi.AttrDestroyMWHandle, h))
}

// AllocDM allocates device memory aligned to two to the power of logAlign.
func (c *Context) AllocDM(size uint64, logAlign uint32, p Payload) (Handle, error) {
	var h uint64
	err := c.Invoke(abi.ObjectDM, abi.MethodDMAlloc, p.after(
		ioctl.NewObject(abi.AttrAllocDMHandle, &h),
		in(abi.AttrAllocDMLength, size),
		in(abi.AttrAllocDMAlignment, logAlign))...)
	return Handle(h), err
}

// DestroyDM frees device memory.
func (c *Context) DestroyDM(h Handle) error {
	return c.Invoke(abi.ObjectDM, abi.MethodDMFree, object(abi.AttrFreeDMHandle, h))
}
