package kernel

import (
	"errors"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// A PD is a protection domain.
type PD struct{ reference }

// AllocPD creates a protection domain.
func (c *Context) AllocPD(p Payload) (PD, error) {
	var resp abi.AllocPDResp
	err := c.write(abi.CmdAllocPD, Bytes(&abi.AllocPD{}), Bytes(&resp), p)
	return PD{reference{c, Handle(resp.PDHandle)}}, err
}

func (pd PD) Destroy() error {
	return pd.destroy(abi.ObjectPD, abi.MethodPDDestroy, abi.AttrDestroyPDHandle)
}

// An MR is a memory region.
type MR struct {
	reference
	lkey, rkey uint32
}

// RegisterMR registers memory of this process.
func (c *Context) RegisterMR(s driver.MRSpec, p Payload) (*MR, error) {
	cmd := abi.RegMR{
		Start: s.Start, Length: s.Length, HCAVa: s.IOVA,
		PDHandle: uint32(handleOf(s.PD)), AccessFlags: uint32(s.Access),
	}
	var resp abi.RegMRResp
	err := c.write(abi.CmdRegMR, Bytes(&cmd), Bytes(&resp), p)
	return &MR{reference{c, Handle(resp.MRHandle)}, resp.LKey, resp.RKey}, err
}

func (d *Device) RegisterDMABuf(fd uintptr, s driver.MRSpec) (driver.MR, error) {
	var mr MR
	var h uint64
	err := d.Kernel.Invoke(abi.ObjectMR, abi.MethodRegDMABufMR,
		ioctl.NewObject(abi.AttrRegDMABufMRHandle, &h),
		object(abi.AttrRegDMABufMRPDHandle, handleOf(s.PD)),
		in(abi.AttrRegDMABufMROffset, s.Start),
		in(abi.AttrRegDMABufMRLength, s.Length),
		in(abi.AttrRegDMABufMRIOVA, s.IOVA),
		in(abi.AttrRegDMABufMRFD, uint32(fd)),
		in(abi.AttrRegDMABufMRAccessFlags, s.Access),
		out(abi.AttrRegDMABufMRRespLKey, &mr.lkey),
		out(abi.AttrRegDMABufMRRespRKey, &mr.rkey))
	mr.reference = reference{d.Kernel, Handle(h)}
	return &mr, err
}

func (mr *MR) Keys() (lkey, rkey uint32) { return mr.lkey, mr.rkey }

// Reregister keeps the region's handle.
func (mr *MR) Reregister(changes driver.MRChanges, s driver.MRSpec) error {
	cmd := abi.ReregMR{
		MRHandle: uint32(mr.handle), Flags: uint32(changes),
		Start: s.Start, Length: s.Length, HCAVa: s.IOVA,
		PDHandle: uint32(handleOf(s.PD)), AccessFlags: uint32(s.Access),
	}
	var resp abi.ReregMRResp
	if err := mr.context.write(abi.CmdReregMR, Bytes(&cmd), Bytes(&resp), Payload{}); err != nil {
		return err
	}
	mr.lkey, mr.rkey = resp.LKey, resp.RKey
	return nil
}

// CanReregister reports whether the driver has that command, which no flag tells.
// A driver that has it complains of the missing region instead.
func (c *Context) CanReregister() bool {
	missing := MR{reference: reference{c, NoHandle}}
	return !errors.Is(missing.Reregister(driver.ChangeAccess, driver.MRSpec{}), syscall.EOPNOTSUPP)
}

func (mr *MR) Prefetch(pd driver.PD, forWriting bool, ranges []driver.SGE) error {
	advice := abi.AdviseMRAdvicePrefetch
	if forWriting {
		advice = abi.AdviseMRAdvicePrefetchWrite
	}
	list := make([]abi.SGE, len(ranges))
	for i, r := range ranges {
		list[i] = abi.SGE{Addr: r.Addr, Length: r.Len, LKey: r.Key}
	}
	return mr.context.Invoke(abi.ObjectMR, abi.MethodAdviseMR,
		object(abi.AttrAdviseMRPDHandle, handleOf(pd)),
		ioctl.Const(abi.AttrAdviseMRAdvice, uint64(advice)),
		in(abi.AttrAdviseMRFlags, uint32(abi.AdviseMRFlagFlush)),
		ioctl.In(abi.AttrAdviseMRSGEList, sliceBytes(list)))
}

func (mr *MR) Destroy() error {
	return mr.destroy(abi.ObjectMR, abi.MethodMRDestroy, abi.AttrDestroyMRHandle)
}

// An MW is a memory window.
type MW struct {
	reference
	rkey uint32
}

// AllocMW creates a memory window.
func (c *Context) AllocMW(pd driver.PD, t driver.MWType, p Payload) (MW, error) {
	var resp abi.AllocMWResp
	err := c.write(abi.CmdAllocMW, Bytes(&abi.AllocMW{PDHandle: uint32(handleOf(pd)), MWType: uint8(t)}), Bytes(&resp),
		p)
	return MW{reference{c, Handle(resp.MWHandle)}, resp.RKey}, err
}

func (mw MW) RKey() uint32 { return mw.rkey }

func (mw MW) Destroy() error {
	return mw.destroy(abi.ObjectMW, abi.MethodMWDestroy, abi.AttrDestroyMWHandle)
}

// A DM is the kernel's side of device memory. A provider adds the mapping.
type DM struct{ reference }

// AllocDM allocates device memory aligned to two to the power of logAlign.
func (c *Context) AllocDM(size uint64, logAlign uint32, p Payload) (DM, error) {
	var h uint64
	err := c.Invoke(abi.ObjectDM, abi.MethodDMAlloc, p.after(
		ioctl.NewObject(abi.AttrAllocDMHandle, &h),
		in(abi.AttrAllocDMLength, size),
		in(abi.AttrAllocDMAlignment, logAlign))...)
	return DM{reference{c, Handle(h)}}, err
}

func (dm DM) Register(s driver.MRSpec) (driver.MR, error) {
	var mr MR
	var h uint64
	err := dm.context.Invoke(abi.ObjectMR, abi.MethodDMMRReg,
		ioctl.NewObject(abi.AttrRegDMMRHandle, &h),
		object(abi.AttrRegDMMRPDHandle, handleOf(s.PD)),
		object(abi.AttrRegDMMRDMHandle, dm.handle),
		in(abi.AttrRegDMMROffset, s.Start),
		in(abi.AttrRegDMMRLength, s.Length),
		in(abi.AttrRegDMMRAccessFlags, s.Access|driver.AccessZeroBased),
		out(abi.AttrRegDMMRRespLKey, &mr.lkey),
		out(abi.AttrRegDMMRRespRKey, &mr.rkey))
	mr.reference = reference{dm.context, Handle(h)}
	return &mr, err
}

func (dm DM) Destroy() error { return dm.destroy(abi.ObjectDM, abi.MethodDMFree, abi.AttrFreeDMHandle) }

// CanRegisterDMABuf reports whether the kernel has that method, as Linux has since 5.12. One that has it complains of
// the missing arguments instead.
func (c *Context) CanRegisterDMABuf() bool {
	return !errors.Is(c.Invoke(abi.ObjectMR, abi.MethodRegDMABufMR), syscall.EPROTONOSUPPORT)
}
