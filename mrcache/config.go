package mrcache

import (
	"cmp"
	"fmt"
)

// Config sets up a [Cache]. The zero value is ready to use.
type Config struct {
	// MaxEntries and MaxBytes bound what is kept; zero means 4096 entries and
	// 1 GiB. Bytes are counted in whole pages for each entry, as the kernel
	// counts them. Regions in use can exceed the bounds until they are released.
	//
	// MaxBytes bounds what is pinned, not the Go heap: an entry for a slice keeps
	// the slice's whole allocation alive. Call [Cache.Invalidate] on a large
	// buffer when you are done with it.
	MaxEntries int
	MaxBytes   int64
	// Mappings says what to do with memory that is not Go's.
	Mappings MappingPolicy
}

const (
	defaultMaxEntries = 4096
	defaultMaxBytes   = 1 << 30
)

// MappingPolicy is how a cache treats memory that can be unmapped.
type MappingPolicy uint8

const (
	// Uncached registers such memory on every Acquire.
	Uncached MappingPolicy = iota

	// Watched caches what a [Notifier] can watch, within the limits stated
	// there, and registers the rest each time. Linux frees an address before it
	// tells of the unmapping, so each hit on watched memory makes one short
	// system call to ask whether an unmapping is under way. Call
	// [Cache.Invalidate] on a mapping before you resize or move it with mremap.
	Watched

	// WatchedOrdered is Watched without that system call. The program promises
	// not to acquire memory at an address until the call that unmapped its
	// predecessor has returned. That holds by itself if all mappings come and
	// go through unix.Mmap and unix.Munmap, which share a lock, or all through
	// their namesakes in package syscall. It does not hold for C's malloc.
	WatchedOrdered

	// Manual caches all memory and watches none. The program promises to call
	// [Cache.Invalidate] before it unmaps or discards any.
	Manual
)

func (c Config) withDefaults() (Config, error) {
	switch {
	case c.MaxEntries < 0:
		return c, fmt.Errorf("negative MaxEntries %d", c.MaxEntries)
	case c.MaxBytes < 0:
		return c, fmt.Errorf("negative MaxBytes %d", c.MaxBytes)
	case c.Mappings > Manual:
		return c, fmt.Errorf("unknown mapping policy %d", c.Mappings)
	}
	c.MaxEntries = cmp.Or(c.MaxEntries, defaultMaxEntries)
	c.MaxBytes = cmp.Or(c.MaxBytes, defaultMaxBytes)
	return c, nil
}

// Stats is a snapshot of a cache.
type Stats struct {
	Entries int   // registrations that are cached
	Bytes   int64 // what they pin
	InUse   int   // regions acquired and not yet released

	Hits          uint64 // Acquire reused a registration
	Misses        uint64 // Acquire had to register
	Uncacheable   uint64 // misses whose registration could not be kept
	Evictions     uint64 // entries dropped for a limit, memlock included
	Invalidations uint64 // entries dropped by Invalidate or the notifier
}
