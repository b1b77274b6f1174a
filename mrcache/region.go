package mrcache

import (
	"sync/atomic"

	"github.com/goverbs/goverbs/uverbs"
)

// Region is the registration of one buffer, from [Cache.Acquire] until
// [Region.Release]. Copies of a Region are the same Region.
type Region struct {
	lease       *lease
	generation  uint64
	entry       *entry
	offset, len int
}

// lease is the part of a Region that its copies share. Leases are recycled;
// the generation tells a released Region from the lease's next holder.
type lease struct {
	cache      *Cache
	generation atomic.Uint64
	nextFree   *lease
}

func (r Region) held() bool { return r.lease != nil && r.lease.generation.Load() == r.generation }

// Local returns the acquired buffer, for use in work requests. After Release it
// returns a section that cannot be posted.
func (r Region) Local() uverbs.Local {
	if !r.held() {
		return uverbs.Local{}.Section(0, r.len)
	}
	if whole := r.entry.local; r.len == whole.Len() {
		return whole // Section would look at the MR, which in a large cache is a trip to memory
	}
	return r.entry.local.Section(r.offset, r.len)
}

// Remote returns what a peer needs to reach the buffer: a key for exactly the
// bytes and rights that were asked for. If no remote right was, and after
// Release, it returns the zero Remote.
//
// A peer can use the key for as long as the registration is cached. To revoke
// it, call [Cache.Invalidate] as well as Release; it ends once no other Region
// holds it.
func (r Region) Remote() uverbs.Remote {
	if !r.held() || r.entry.access&remoteRights == 0 {
		return uverbs.Remote{}
	}
	return r.entry.local.Remote()
}

// Release gives the region back. Call it once every work request that names
// the region has completed. Releasing twice, or the zero Region, is harmless.
func (r Region) Release() {
	if r.lease == nil {
		return
	}
	c := r.lease.cache
	c.mu.Lock()
	defer c.unlock()
	if !r.lease.generation.CompareAndSwap(r.generation, r.generation+1) {
		return
	}
	r.lease.nextFree, c.freeLeases = c.freeLeases, r.lease
	c.leave(r.entry)
}

// lend returns the part s of e, which the caller has entered.
func (c *Cache) lend(e *entry, s span) Region {
	l := c.freeLeases
	if l == nil {
		l = &lease{cache: c}
	}
	c.freeLeases = l.nextFree
	return Region{l, l.generation.Load(), e, int(s.start - e.start), int(s.len())}
}
