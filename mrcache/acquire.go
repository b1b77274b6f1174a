package mrcache

import (
	"errors"
	"fmt"

	"github.com/goverbs/goverbs/uverbs"
)

// remoteRights are the access flags that may let a peer reach the memory: all
// but those known not to.
const remoteRights = ^(uverbs.AccessLocalWrite | uverbs.AccessOnDemand | uverbs.AccessRelaxedOrdering)

// Acquire returns a registration of buf, which must stay mapped until the
// region is released.
//
// For local access, any cached local registration that covers buf will do. For
// remote access only one of exactly these bytes and rights will. At the memlock
// limit Acquire evicts and tries again; it returns an error that matches
// [uverbs.ErrMemlock] only when nothing is left to evict.
func (c *Cache) Acquire(buf []byte, access uverbs.Access) (Region, error) {
	if len(buf) == 0 {
		return Region{}, fmt.Errorf("mrcache: acquire: %w", errEmpty)
	}
	if r, ok := c.lookup(spanOf(buf), access); ok {
		return r, nil
	}
	r, err := c.miss(buf, access)
	if err != nil {
		return Region{}, fmt.Errorf("mrcache: acquire %d bytes: %w", len(buf), err)
	}
	return r, nil
}

func (c *Cache) lookup(s span, access uverbs.Access) (Region, bool) {
	c.mu.Lock()
	c.catchUp()
	e := c.index.covering(s, func(e *entry) bool { return e.serves(s, access) })
	if e == nil {
		c.unlock()
		return Region{}, false
	}
	c.enter(e)
	c.stats.Hits++
	r, seen := c.lend(e, s), c.seenChanges
	c.unlock()

	if !e.watched || c.config.Mappings == WatchedOrdered {
		return r, true
	}
	// In this order: a change that is over when the kernel is asked has moved the counter.
	if !c.notifier.monitor.uffd.changing() && c.notifier.Changes() == seen || c.survives(e) {
		return r, true
	}
	r.Release()
	return Region{}, false
}

// survives waits for the changes under way, and reports whether the hit on e stands.
func (c *Cache) survives(e *entry) bool {
	settled := c.notifier.settle()
	c.mu.Lock()
	defer c.unlock()
	c.catchUp()
	if settled && e.state == cached {
		return true
	}
	c.stats.Hits--
	return false
}

// miss registers buf. The entry is listed first, watched second and pinned
// last, so that no change to its pages can slip between the steps.
func (c *Cache) miss(buf []byte, access uverbs.Access) (Region, error) {
	e := &entry{access: access, lruIndex: notInLRU}
	e.span, e.owner = spanOf(buf), e
	keep := e.pinned() <= c.config.MaxBytes
	switch {
	case !keep, c.config.Mappings == Manual:
	case !tellsGoMemory():
		keep = false
	case !isGoMemory(buf):
		keep = c.notifier != nil && c.notifier.settle()
		e.watched = keep
	}
	if err := c.list(e); err != nil {
		return Region{}, err
	}
	if e.watched {
		discarded, err := c.notifier.watch(e.span, e.cookie)
		keep = err == nil && !discarded
	}
	reg, err := c.registerMakingRoom(buf, e)

	c.mu.Lock()
	defer c.unlock()
	e.registration = reg
	if e.state == registering && (err != nil || !keep) {
		c.detach(e)
	}
	if err != nil {
		c.leave(e)
		return Region{}, err
	}
	if e.state == detached {
		c.stats.Uncacheable++
	} else {
		e.state = cached
		c.stats.Entries++
		c.stats.Bytes += e.pinned()
		c.trim()
	}
	return c.lend(e, e.span), nil
}

func (c *Cache) list(e *entry) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return ErrClosed
	}
	c.stats.Misses++
	c.enter(e)
	e.state = registering
	c.index.insert(&e.node)
	if e.watched {
		c.lastCookie++
		e.cookie = c.lastCookie
		c.byCookie[e.cookie] = e
	}
	return nil
}

func (c *Cache) registerMakingRoom(buf []byte, e *entry) (registration, error) {
	for {
		c.mu.Lock()
		ended := c.ended
		c.mu.Unlock()
		reg, err := c.register(buf, e.access)
		if !errors.Is(err, uverbs.ErrMemlock) || !c.makeRoom(e.pinned(), ended) {
			return reg, err
		}
	}
}

// makeRoom evicts entries that pin need bytes. It reports whether anything has
// been unpinned since c.ended had the value since.
func (c *Cache) makeRoom(need int64, since uint64) bool {
	c.mu.Lock()
	defer c.unlock()
	c.catchUp()
	for need > 0 {
		freed := c.evict()
		if freed == 0 {
			break
		}
		need -= freed
	}
	if len(c.doomed) > 0 {
		return true
	}
	for c.ended == since && len(c.ending) > 0 {
		c.endedChanged.Wait()
	}
	return c.ended != since
}
