package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
)

// This file says what the kernel's errnos mean. Where one has several causes, it checks which holds, or names them all.

// errnoWords is for the commands that have nothing more exact to say.
var errnoWords = map[syscall.Errno]string{
	syscall.ENOMEM:    "the kernel or the device has no memory for it",
	syscall.ENOSPC:    "a table of the device is full",
	syscall.EAGAIN:    "the device's firmware is out of resources, or an rdma cgroup is at its limit",
	syscall.EMFILE:    "the process needs a descriptor; raise `ulimit -n`",
	syscall.ENFILE:    "the system needs a descriptor; raise the sysctl fs.file-max",
	syscall.EBUSY:     "the kernel or the device is still using the object",
	syscall.ENODEV:    "the device, or the network interface under it, has gone",
	syscall.ENXIO:     "the device is being reset or removed",
	syscall.ENOENT:    "the kernel no longer knows the object or the address",
	syscall.ENODATA:   "the GID table has no such entry; the address was removed",
	syscall.ETIMEDOUT: "the device's firmware did not answer; see the kernel's log",
	syscall.EPERM:     "the process lacks a capability, or a sandbox forbids the call",
	syscall.EACCES:    "a security policy, such as SELinux's for P_Keys, forbids it",
	syscall.EFAULT:    "the kernel cannot reach the memory",
}

func isBare(err error) bool {
	_, bare := err.(syscall.Errno) //nolint:errorlint // One that is wrapped has its words.
	return bare
}

func wordErrno(err error) string {
	var errno syscall.Errno
	if !isBare(err) || !errors.As(err, &errno) {
		return err.Error()
	}
	return fmt.Sprintf("%s (%s)", cmp.Or(errnoWords[errno], "the kernel's driver failed; see the kernel's log"), errno)
}

func isShortage(err error) bool {
	return slices.ContainsFunc([]syscall.Errno{syscall.ENOMEM, syscall.ENOSPC, syscall.EAGAIN, syscall.EMFILE,
		syscall.ENFILE},
		func(errno syscall.Errno) bool { return errors.Is(err, errno) })
}

// explainQuota blames a control group for err, if one is at its limit (ib_rdmacg_try_charge in core/cgroup.c).
func (d *Device) explainQuota(err error) error {
	if !errors.Is(err, syscall.EAGAIN) {
		return err
	}
	resource := "hca_object"
	if d.provider == nil {
		resource = "hca_handle"
	}
	for _, q := range d.host.system().Quotas(d.node) {
		if q.Resource == resource && q.Used >= q.Max {
			return explainf(ErrExhausted, err, "the cgroup %s is at its limit of %s=%d; raise that in its rdma.max",
				q.Group, q.Resource, q.Max)
		}
	}
	return err
}

// limitOf returns how many objects of a kind the device takes, or zero if it does not say.
func (d *Device) limitOf(r rank) (kind string, most int) {
	switch a := &d.attr; r {
	case rankPD:
		return "PDs", a.MaxPDs
	case rankMR:
		return "MRs", a.MaxMRs
	case rankMW:
		return "MWs", a.MaxMWs
	case rankCQ:
		return "CQs", a.MaxCQs
	case rankQP:
		return "QPs", a.MaxQPs
	case rankSRQ:
		return "SRQs", a.MaxSRQs
	case rankAH:
		return "AHs", a.MaxAHs
	default:
		return "", 0
	}
}

// explainCreate words the failure to make an object. At its limit on those, rxe answers EINVAL and a card ENOMEM. The
// limit holds for the kernel and all processes together, and only this Device's share is known.
func (d *Device) explainCreate(err error, r rank) error {
	kind, most := d.limitOf(r)
	invalid := errors.Is(err, syscall.EINVAL)
	if !isBare(err) || most == 0 || !invalid && !errors.Is(err, syscall.ENOMEM) {
		return err
	}
	own := d.count(r)
	limit := fmt.Sprintf("its limit of %d %s, which all processes share and of which this Device has %d", most, kind,
		own)
	switch {
	case own >= most-most/100-1: // The kernel has a few of its own.
		return &fault{fmt.Sprintf("the device is at %s (%s)", limit, err), []error{ErrExhausted, classify(err)}}
	case invalid:
		return explainf(ErrInvalid, err, "the kernel's driver refused the arguments, or the device is at %s", limit)
	case r == rankCQ || r == rankQP || r == rankSRQ:
		return explainf(ErrExhausted, err,
			"the kernel has no memory for its rings, so ask for less depth; or the device is at %s", limit)
	}
	return explainf(ErrExhausted, err, "the kernel has no memory for it, or the device is at %s", limit)
}

func (d *Device) count(r rank) (n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, o := range d.objects {
		if o.rank == r {
			n++
		}
	}
	return n
}

// explainRings words a lack of memory for rings of so many entries.
func (d *Device) explainRings(err error, entries int) error {
	if d.traits.PinnedRings {
		err = d.explainMemlock(err, uint64(roundUp(entries*cacheLine, os.Getpagesize())), 0)
	}
	if errors.Is(err, syscall.ENOMEM) && !errors.Is(err, ErrMemlock) && !isBare(err) {
		return explainf(ErrExhausted, err,
			"there is no room to map rings of %d entries; ask for less depth, or with very many queues raise "+
				"vm.max_map_count", entries)
	}
	return err
}

// foreign says that something belongs to another PD than the one that is wanted.
func foreign(what string, owner, wanted *PD) error {
	if owner.object.dev != wanted.object.dev && owner.object.dev.node.Same(wanted.object.dev.node) &&
		owner.object.dev.host == wanted.object.dev.host {
		return faultf(ErrInvalid, "%s belongs to another Open of %s, and objects of two Devices do not mix; "+
			"open the device once, and share it", what, owner.object.dev)
	}
	if owner.object.dev.host != wanted.object.dev.host {
		return faultf(ErrInvalid, "%s belongs to a device of another Host", what)
	}
	return faultf(ErrInvalid, "%s belongs to %s, not to %s", what, owner, wanted)
}
