package mlx5

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"runtime"
	"time"

	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/mmio"
)

var (
	errNoTimer = fmt.Errorf("the kernel does not let programs read the device's clock, as on pages above 4 KiB: %w",
		errors.ErrUnsupported)
	errNoClockInfo = fmt.Errorf("the kernel does not publish the rate of the device's clock: %w", errors.ErrUnsupported)
)

// A clock reads the device's free-running timer and converts its ticks.
type clock struct {
	timer *[2]uint32         // high and low word, big-endian; nil if not mapped
	rate  *abi.Mlx5ClockInfo // likewise
	pages [][]byte
}

// openClock maps what the kernel offers. The device is of use without either page.
func (c *clock) openClock(k *kernel.Context, context *abi.Mlx5AllocUcontextResp) {
	size := os.Getpagesize()
	mapPage := func(command uint8, index uint16) []byte {
		page, err := k.Mmap(mapOffset(command, index), size, kernel.Readable)
		if err != nil {
			return nil
		}
		c.pages = append(c.pages, page)
		return page
	}
	if context.CompMask&abi.Mlx5AllocUcontextRespMaskCoreClockOffset != 0 {
		if page := mapPage(abi.Mlx5MmapCoreClock, 0); page != nil {
			c.timer = view[[2]uint32](page, int(context.HCACoreClockOffset%uint64(size)))
		}
	}
	if context.ClockInfoVersions&(1<<abi.Mlx5ClockInfoV1) != 0 {
		if page := mapPage(abi.Mlx5MmapClockInfo, abi.Mlx5ClockInfoV1); page != nil {
			c.rate = view[abi.Mlx5ClockInfo](page, 0)
		}
	}
}

func (c *clock) Ticks() (uint64, error) {
	if c.timer == nil {
		return 0, errNoTimer
	}
	for high := mmio.Read32(&c.timer[0]); ; {
		low, again := mmio.Read32(&c.timer[1]), mmio.Read32(&c.timer[0])
		if again == high { // or the low word wrapped in between
			return uint64(abi.BE32(high).Get())<<32 | uint64(abi.BE32(low).Get()), nil
		}
		high = again
	}
}

func (c *clock) Time(ticks uint64) (time.Time, error) {
	if c.rate == nil {
		return time.Time{}, errNoClockInfo
	}
	r := c.snapshot()
	// The kernel's count wraps at its mask, so take the nearer of the two
	// moments that the ticks can mean.
	if ahead := (ticks - r.Cycles) & r.Mask; ahead <= r.Mask/2 {
		return time.Unix(0, int64(r.Nsec+scale(ahead, &r, int64(r.Frac)))), nil
	}
	return time.Unix(0, int64(r.Nsec-scale((r.Cycles-ticks)&r.Mask, &r, -int64(r.Frac)))), nil
}

// snapshot copies the page, which the kernel rewrites every few seconds. It
// makes the signature odd meanwhile, and leaves it changed.
func (c *clock) snapshot() abi.Mlx5ClockInfo {
	for ; ; runtime.Gosched() {
		before := mmio.Read32(&c.rate.Sign)
		r := abi.Mlx5ClockInfo{
			Nsec: mmio.Read64(&c.rate.Nsec), Cycles: mmio.Read64(&c.rate.Cycles), Frac: mmio.Read64(&c.rate.Frac),
			Mult: mmio.Read32(&c.rate.Mult), Shift: mmio.Read32(&c.rate.Shift), Mask: mmio.Read64(&c.rate.Mask),
		}
		if before&abi.Mlx5ClockInfoKernelUpdating == 0 && mmio.Read32(&c.rate.Sign) == before {
			return r
		}
	}
}

// scale returns the nanoseconds in ticks and a fraction of a nanosecond. It
// works in 128 bits, because a few seconds' ticks can overflow 64.
func scale(ticks uint64, r *abi.Mlx5ClockInfo, fraction int64) uint64 {
	high, low := bits.Mul64(ticks, uint64(r.Mult))
	low, carry := bits.Add64(low, uint64(fraction), 0)
	high += carry + uint64(fraction>>63)
	return high<<(64-r.Shift) | low>>r.Shift
}

func (c *clock) releaseClock() {
	for _, page := range c.pages {
		kernel.Unmap(page)
	}
	*c = clock{}
}
