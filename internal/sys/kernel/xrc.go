package kernel

import (
	"os"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// An xrcd is an XRC domain.
type xrcd struct{ reference }

func (d *Device) OpenXRCD(fd uintptr) (driver.XRCD, error) {
	cmd := abi.OpenXRCD{FD: uint32(fd), Oflags: uint32(os.O_CREATE)}
	var resp abi.OpenXRCDResp
	err := d.Kernel.write(abi.CmdOpenXRCD, Bytes(&cmd), Bytes(&resp), Payload{})
	return xrcd{reference{d.Kernel, Handle(resp.XRCDHandle)}}, err
}

func (x xrcd) Destroy() error {
	return x.destroy(abi.ObjectXRCD, abi.MethodXRCDDestroy, abi.AttrDestroyXRCDHandle)
}

func (d *Device) OpenQP(domain driver.XRCD, number uint32, cookie driver.Cookie) (driver.QP, error) {
	cmd := abi.OpenQP{
		UserHandle: uint64(cookie), PDHandle: uint32(handleOf(domain)), QPN: number, QPType: uint8(abi.QPTypeXRCTgt),
	}
	var resp abi.CreateQPResp
	err := d.Kernel.write(abi.CmdOpenQP, Bytes(&cmd), Bytes(&resp), Payload{})
	return QP{reference{d.Kernel, Handle(resp.QPHandle)}, number}, err
}
