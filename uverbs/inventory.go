package uverbs

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
)

// An Inventory lists what is open on a device.
type Inventory struct {
	Objects []ObjectInfo // oldest first

	// PinnedBytes is the host memory that its MRs keep locked, in whole pages. Rings are left out.
	PinnedBytes uint64
}

// An ObjectInfo describes an open object.
type ObjectInfo struct {
	// Object is the [*PD], [*MR], [*CQ], [*QP] or other object itself.
	Object interface {
		fmt.Stringer
		io.Closer
	}
	Created     time.Time
	PinnedBytes uint64

	// CallSites are the calls that made it, innermost first, if that was after [EnableProfile].
	CallSites []string
}

// Inventory lists the device's open objects. It works on a device that is lost.
func (d *Device) Inventory() (inventory Inventory) {
	d.mu.Lock()
	objects := slices.Collect(maps.Values(d.objects))
	d.mu.Unlock()
	slices.SortFunc(objects, func(a, b *object) int { return cmp.Compare(a.cookie, b.cookie) })
	for _, o := range objects {
		info := ObjectInfo{Object: o.self, Created: o.born, CallSites: o.callSites()}
		if mr, ok := o.self.(*MR); ok {
			info.PinnedBytes = mr.current.Load().pinned
		}
		inventory.Objects = append(inventory.Objects, info)
		inventory.PinnedBytes += info.PinnedBytes
	}
	return inventory
}

// pinnedBy returns the size of the pages that a registration locks.
func pinnedBy(spec driver.MRSpec) uint64 {
	if spec.Memory == nil || Access(spec.Access)&AccessOnDemand != 0 {
		return 0
	}
	page := uint64(os.Getpagesize())
	return (spec.Start%page + spec.Length + page - 1) / page * page
}
