package uverbs

import (
	"errors"
	"os"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
)

// RegisterDMABuf registers length bytes from offset of a dma-buf, which is how GPUs and other devices share
// their memory. The MR has no Bytes, and keeps the dma-buf alive after the file is closed. It replaces
// ibv_reg_dmabuf_mr.
func (pd *PD) RegisterDMABuf(dmabuf *os.File, offset int64, length int, access Access) (*MR, error) {
	return pd.RegisterDMABufAt(dmabuf, offset, length, uint64(offset), access)
}

// RegisterDMABufAt is RegisterDMABuf with the address that requests and peers use for the first byte, as in
// ibv_reg_dmabuf_mr. GPU programs pass the GPU's pointer. iova and offset must be equally far into their pages.
func (pd *PD) RegisterDMABufAt(dmabuf *os.File, offset int64, length int, iova uint64, access Access) (*MR, error) {
	d := pd.object.dev
	return produce(d, "register dma-buf", func() (*MR, error) {
		importer, err := extension[driver.DMABufDevice](d, FeatureDMABuf)
		if err != nil {
			return nil, err
		}
		spec, err := pd.foreignSpec(offset, length, access)
		if err != nil {
			return nil, err
		}
		switch page := uint64(os.Getpagesize()); {
		case iova%page != spec.Start%page:
			return nil, faultf(ErrInvalid, "IOVA %#x is %d bytes into its page and the offset %d; they must agree",
				iova, iova%page, spec.Start%page)
		case iova+spec.Length-1 < iova:
			return nil, faultf(ErrOutOfRange, "%d bytes at IOVA %#x do not fit the address space", length, iova)
		}
		spec.IOVA = iova
		registered, err := withDescriptor(dmabuf, func(fd uintptr) (driver.MR, error) {
			return importer.RegisterDMABuf(fd, spec)
		})
		if errors.Is(err, syscall.EINVAL) {
			return nil, explainf(ErrInvalid, err, "the file is no dma-buf, or %d bytes at offset %d lie outside it",
				length, offset)
		} else if err != nil {
			return nil, err
		}
		mr := pd.newMR(registered, spec)
		mr.object.adopt(&pd.object)
		return mr, nil
	}, &pd.object)
}

// foreignSpec describes a registration of memory that is not this process's.
func (pd *PD) foreignSpec(offset int64, length int, access Access) (driver.MRSpec, error) {
	spec := driver.MRSpec{PD: pd.handle, Start: uint64(offset), Length: uint64(length),
		Access: driver.Access(access.complete())}
	switch {
	case length == 0:
		return spec, errEmptyMemory
	case offset < 0 || length < 0:
		return spec, faultf(ErrOutOfRange, "the offset is %d and the length %d; neither may be negative", offset,
			length)
	}
	return spec, pd.object.dev.checkAccess(access, accessOfMR&^AccessOnDemand)
}

// withDescriptor calls f while the file cannot be closed.
func withDescriptor[T any](file *os.File, f func(fd uintptr) (T, error)) (result T, err error) {
	conn, failed := file.SyscallConn()
	if failed == nil {
		failed = conn.Control(func(fd uintptr) { result, err = f(fd) })
	}
	if failed != nil {
		return result, explainf(ErrInvalid, failed, "the file is nil or closed")
	}
	return result, err
}

// RegisterAddress registers memory that is not Go's by its address, as ibv_reg_mr does. That suits a pointer from
// C, and a GPU's memory where the kernel has a peer memory module. The MR has no Bytes, and never touches the
// memory, which must stay mapped until the MR is closed. Go's own memory can move or be collected: give that to
// [PD.Register].
func (pd *PD) RegisterAddress(addr uintptr, length int, access Access) (*MR, error) {
	d := pd.object.dev
	return produce(d, "register memory", func() (*MR, error) {
		spec, err := pd.foreignSpec(0, length, access)
		if err != nil {
			return nil, err
		}
		if spec.Start, spec.IOVA = uint64(addr), uint64(addr); addr == 0 || spec.Start+spec.Length < spec.Start {
			return nil, faultf(ErrInvalid, "%d bytes at %#x are no memory", length, addr)
		}
		registered, err := d.provider.RegisterMR(spec)
		if err != nil {
			return nil, d.explainCreate(d.explainRegister(d.explainOrdering(err, spec), spec), rankMR)
		}
		mr := pd.newMR(registered, spec)
		mr.object.adopt(&pd.object)
		return mr, nil
	}, &pd.object)
}
