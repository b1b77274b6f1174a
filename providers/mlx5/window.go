package mlx5

import (
	"errors"
	"fmt"
	"math"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/wqe"
)

// A window is a memory key of its own, which points into the region's. A UMR
// (user memory registration) WQE binds or frees it.

const (
	// umrCheckQP makes a UMR fail unless the key is bound to this QP. The
	// kernel never sets it, and has no name for it.
	umrCheckQP = 1 << 3

	// maxWindow is what one pointer to a region can span.
	maxWindow = 1 << 31

	// anyQP in a key's context lets every QP of the domain use it.
	anyQP = numberMask

	umrFlags  = abi.Mlx5UMRInline | abi.Mlx5UMRTranslationOffsetEn
	freeMask  = abi.Mlx5MKeyMaskFree | abi.Mlx5MKeyMaskKey
	rangeMask = abi.Mlx5MKeyMaskLen | abi.Mlx5MKeyMaskStartAddr |
		abi.Mlx5MKeyMaskLw | abi.Mlx5MKeyMaskRr | abi.Mlx5MKeyMaskRw | abi.Mlx5MKeyMaskA
)

func (q *sendQueue) postBind(e queue.Entry, b *driver.BindSpec) error {
	if b.Len > maxWindow {
		return fmt.Errorf("a window of %d bytes, where mlx5 takes at most 2 GiB: %w", b.Len, errors.ErrUnsupported)
	}
	if b.Len == 0 {
		q.finishUMR(e, b.OldKey, q.putFree(b.Type, b.NewKey))
	} else {
		q.finishUMR(e, b.OldKey, q.putBind(b))
	}
	return nil
}

func (q *sendQueue) postInvalidate(e queue.Entry, key uint32) {
	q.finishUMR(e, key, q.putFree(driver.MWType2, 0))
}

// finishUMR fences the next request, which could otherwise use the key, or tell
// a peer of it, before it has changed.
func (q *sendQueue) finishUMR(e queue.Entry, key, end uint32) {
	q.finish(e, abi.Mlx5OpcodeUMR, key, end)
	q.fenceNext()
}

func (q *sendQueue) putBind(b *driver.BindSpec) uint32 {
	control := abi.Mlx5WQEUMRCtrlSeg{Flags: umrFlags, XltOctowords: abi.ToBE16(blockSize / segmentSize)}
	mask, owner := uint64(freeMask|rangeMask), uint32(anyQP)
	if b.Type == driver.MWType2 { // it must be free, and then belongs to this QP
		control.Flags |= abi.Mlx5UMRCheckNotFree
		mask, owner = mask|abi.Mlx5MKeyMaskQPN, q.Number
	}
	control.MKeyMask = abi.ToBE64(mask)
	context, offset := q.putUMR(&control, owner, b.NewKey)
	context.Status, context.Flags = 0, permissions(b.Access)
	context.StartAddr, context.Len = abi.ToBE64(b.Addr), abi.ToBE64(b.Len)
	if b.Access&driver.AccessZeroBased != 0 {
		context.StartAddr = 0
	}
	*wqe.At[[blockSize / segmentSize]abi.Mlx5KLM](q.Ring, offset) = [blockSize / segmentSize]abi.Mlx5KLM{
		{Bcount: abi.ToBE32(uint32(b.Len)), Key: abi.ToBE32(b.LocalKey), Va: abi.ToBE64(b.Addr)},
	}
	return offset + blockSize
}

func (q *sendQueue) putFree(t driver.MWType, newKey uint32) uint32 {
	control := abi.Mlx5WQEUMRCtrlSeg{Flags: umrFlags, MKeyMask: abi.ToBE64(freeMask)}
	if t == driver.MWType2 {
		control.Flags |= umrCheckQP
		control.MKeyMask = abi.ToBE64(freeMask | abi.Mlx5MKeyMaskQPN)
	}
	context, offset := q.putUMR(&control, anyQP, newKey)
	context.Status = abi.Mlx5MKeyStatusFree
	return offset
}

// putUMR starts a UMR. The mask in control says which fields of the returned
// context the device takes.
func (q *sendQueue) putUMR(control *abi.Mlx5WQEUMRCtrlSeg, owner, newKey uint32) (context *abi.Mlx5MKeySeg, end uint32) {
	*wqe.At[abi.Mlx5WQEUMRCtrlSeg](q.Ring, q.Body()) = *control
	offset := q.Body() + umrControlSize
	context = wqe.At[abi.Mlx5MKeySeg](q.Ring, offset)
	context.QPNMkey70 = abi.ToBE32(owner<<8 | newKey&math.MaxUint8)
	return context, offset + keyContextSize
}

func permissions(access driver.Access) (granted uint8) {
	for _, p := range [...]struct {
		access driver.Access
		bit    uint8
	}{
		{driver.AccessLocalWrite, abi.Mlx5PermLocalWrite},
		{driver.AccessRemoteRead, abi.Mlx5PermRemoteRead},
		{driver.AccessRemoteWrite, abi.Mlx5PermRemoteWrite},
		{driver.AccessRemoteAtomic, abi.Mlx5PermAtomic},
	} {
		if access&p.access != 0 {
			granted |= p.bit
		}
	}
	return granted
}
