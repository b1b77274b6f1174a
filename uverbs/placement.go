package uverbs

import (
	"errors"
	"os"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
)

// A Placement says where an MR's own memory comes from.
type Placement uint8

const (
	// OnHeap memory is Go's. A slice that outlives the MR stays valid, and
	// the memory counts toward the garbage collector's goal.
	OnHeap Placement = iota

	// OffHeap memory is mapped for the MR, and unmapped when it is closed.
	OffHeap

	// HugePages is OffHeap on pages from the kernel's huge page pool, which
	// the device translates faster.
	HugePages
)

var errEmptyMemory = faultf(ErrInvalid, "memory of length zero cannot be registered")

// memory returns the bytes to register, and the mapping that holds them if one
// was made.
func (c MRConfig) memory(host driver.HostMemory) (buf, mapping []byte, err error) {
	page := os.Getpagesize()
	iova, placed := c.IOVA.Get()
	lead := int(iova % uint64(page))
	switch {
	case len(c.Buffer) == 0 && c.Size == 0:
		return nil, nil, errEmptyMemory
	case placed && c.FreshIOVA:
		return nil, nil, faultf(ErrInvalid, "FreshIOVA excludes IOVA")
	case iova+uint64(max(c.Size, len(c.Buffer), 1)-1) < iova:
		return nil, nil, faultf(ErrOutOfRange, "%d bytes at IOVA %#x do not fit the address space",
			max(c.Size, len(c.Buffer)), iova)
	case c.Buffer == nil:
		return allocate(host, c.Size, lead, placed, c.Placement)
	case c.Size != 0 || c.Placement != OnHeap:
		return nil, nil, faultf(ErrInvalid, "Buffer excludes Size and Placement")
	case placed && lead != pageOffset(c.Buffer):
		return nil, nil, faultf(ErrInvalid, "IOVA %#x is %d bytes into its page and the buffer %d; they must agree",
			iova, lead, pageOffset(c.Buffer))
	}
	return c.Buffer, nil, nil
}

func pageOffset(b []byte) int { return int(addressOf(b) % uint64(os.Getpagesize())) }

// allocate returns size bytes. If placed, they start lead bytes into a page.
func allocate(host driver.HostMemory, size, lead int, placed bool, where Placement) (buf, mapping []byte, err error) {
	if err := checkSize(host, size); err != nil {
		return nil, nil, err
	}
	switch where {
	case OnHeap:
		return allocateOnHeap(size, lead, placed), nil, nil
	case OffHeap:
		mapping, err = host.Map(lead + size)
	case HugePages:
		mapping, err = mapHuge(host, lead+size)
	default:
		err = faultf(ErrInvalid, "Placement %d is unknown", where)
	}
	if where == OffHeap && errors.Is(err, syscall.ENOMEM) {
		err = explainf(ErrExhausted, syscall.ENOMEM,
			"%d bytes cannot be mapped; see `ulimit -v`, vm.max_map_count and the free memory", size)
	}
	if err != nil {
		return nil, nil, err
	}
	return mapping[lead : lead+size : lead+size], mapping, nil
}

// checkSize refuses a size at which the Go runtime would end the process.
func checkSize(host driver.HostMemory, size int) error {
	const alwaysFits = 64 << 20
	if size < 0 {
		return inRange("Size", size, 1, 0)
	}
	if size > alwaysFits {
		if total := host.MemoryBytes(); total != 0 && uint64(size) > total {
			return explainf(ErrInvalid, syscall.ENOMEM, "Size is %d bytes, and the machine has %d", size, total)
		}
	}
	return nil
}

// allocateOnHeap is never inlined, so that its result is never on a stack.
//
//go:noinline
func allocateOnHeap(size, lead int, placed bool) []byte {
	if !placed {
		// A whole number of cache lines is aligned for atomics.
		return make([]byte, roundUp(size, cacheLine))[:size:size]
	}
	page := os.Getpagesize()
	buf := make([]byte, size+page)
	start := (lead - pageOffset(buf) + page) % page
	return buf[start : start+size : start+size]
}

const cacheLine = 64

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

func mapHuge(host driver.HostMemory, size int) ([]byte, error) {
	page := host.HugePageSize()
	if page == 0 {
		return nil, faultf(ErrNotSupported, "the kernel has no huge pages")
	}
	mapping, err := host.MapHuge(roundUp(size, page))
	if errors.Is(err, syscall.ENOMEM) {
		return nil, faultf(err, "the kernel's pool lacks %d free huge pages of %d KiB; raise the sysctl "+
			"vm.nr_hugepages", roundUp(size, page)/page, page>>10)
	}
	return mapping, err
}

// explainRegister words the kernel's refusal to register memory.
func (d *Device) explainRegister(err error, spec driver.MRSpec) error {
	switch {
	case errors.Is(err, syscall.EFAULT) && Access(spec.Access)&AccessLocalWrite != 0:
		return explainf(ErrInvalid, err, "the memory is not all mapped and writable, or is a shared mapping of a "+
			"file on disk; register read-only memory without any write access")
	case errors.Is(err, syscall.EFAULT):
		return explainf(ErrInvalid, err, "the memory is not all mapped and readable")
	case errors.Is(err, syscall.EINVAL) && Access(spec.Access)&AccessFlushPersistent != 0:
		return explainf(ErrInvalid, err,
			"AccessFlushPersistent needs persistent memory, such as a mapping of a DAX device")
	case spec.Length > d.attr.MaxMRSize:
		return explainf(ErrInvalid, err, "the memory has %d bytes, and the limit is %d", spec.Length, d.attr.MaxMRSize)
	}
	// The first and the last page count whole.
	return d.explainMemlock(err, spec.Length, 2*uint64(os.Getpagesize()))
}

// explainOrdering tries whether the device would take the memory with relaxed ordering. Some mlx5 firmware takes
// no other.
func (d *Device) explainOrdering(err error, spec driver.MRSpec) error {
	refused := errors.Is(err, syscall.EOPNOTSUPP) || errors.Is(err, syscall.EINVAL)
	if !refused || spec.Access&driver.AccessRelaxedOrdering != 0 {
		return err
	}
	spec.Access |= driver.AccessRelaxedOrdering
	trial, failed := d.provider.RegisterMR(spec)
	if failed != nil {
		return err
	}
	return errors.Join(trial.Destroy(), explainf(ErrNotSupported, err,
		"the device takes this memory only with AccessRelaxedOrdering; add that, unless a peer watches the memory "+
			"for the end of a write"))
}

// explainMemlock blames the limit on locked memory for err, if pinning so many
// bytes, plus at most slack, can have exceeded it.
func (d *Device) explainMemlock(err error, asked, slack uint64) error {
	if !errors.Is(err, syscall.ENOMEM) && !errors.Is(err, syscall.EPERM) {
		return err
	}
	memlock := d.host.system().Memlock()
	limit, limited, pinned := memlock.Limit, memlock.Limited, memlock.Pinned
	verdict := "exceed"
	if pinned+asked+slack <= limit {
		// The device may pin more than was reckoned, or another thread has just unpinned.
		verdict = "have probably hit"
		limited = limited && !memlock.Exempt
	}
	if !limited {
		return err
	}
	return explainf(ErrMemlock, err,
		"%d bytes asked and %d pinned already %s the memlock limit of %d (whole pages count); "+
			"raise it with `ulimit -l`, LimitMEMLOCK= under systemd or `--ulimit memlock=-1` in Docker, or grant "+
			"CAP_IPC_LOCK", asked, pinned, verdict, limit)
}
