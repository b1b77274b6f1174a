package mrcache

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/goverbs/goverbs/uverbs"
)

// Cache keeps the registrations of one protection domain. It is safe for
// concurrent use, and no hit waits for another goroutine's registration.
type Cache struct {
	register func([]byte, uverbs.Access) (registration, error)
	config   Config
	notifier *Notifier // nil unless mappings are watched

	mu         sync.Mutex // release it with unlock wherever an entry may have been dropped
	index      index[*entry]
	lru        lru
	clock      uint64
	freeLeases *lease
	stats      Stats
	closed     bool

	byCookie    map[Cookie]*entry
	lastCookie  Cookie
	seenChanges uint64

	doomed       []*entry        // for unlock to deregister
	ending       map[*entry]bool // those that goroutines are deregistering
	ended        uint64          // how often one of them has finished
	endedChanged sync.Cond       // on mu
	endErr       error           // the first failure to deregister
}

// New returns an empty cache for pd. Close it before pd. If config asks for
// watching and [OpenNotifier] fails, so does New.
func New(pd *uverbs.PD, config Config) (*Cache, error) {
	if pd == nil || pd.Device() == nil {
		return nil, fmt.Errorf("mrcache: new cache: %w: zero or nil protection domain", uverbs.ErrInvalid)
	}
	return newCache(config, func(buf []byte, access uverbs.Access) (registration, error) {
		mr, err := pd.CreateMR(uverbs.MRConfig{Buffer: buf, Access: access, FreshIOVA: access&remoteRights != 0})
		if errors.Is(err, uverbs.ErrNotSupported) && access&uverbs.AccessOnDemand != 0 {
			mr, err = pd.Register(buf, access) // some devices page on demand only at the memory's own address
		}
		if err != nil {
			return registration{}, err
		}
		return registration{mr.Section(0, len(buf)), mr}, nil
	})
}

func newCache(config Config, register func([]byte, uverbs.Access) (registration, error)) (*Cache, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("mrcache: new cache: %w: %w", uverbs.ErrInvalid, err)
	}
	c := &Cache{register: register, config: config, byCookie: map[Cookie]*entry{}, ending: map[*entry]bool{}}
	c.endedChanged.L = &c.mu
	if config.Mappings == Watched || config.Mappings == WatchedOrdered {
		if c.notifier, err = OpenNotifier(); err != nil {
			return nil, err
		}
		go c.unpinPromptly()
	}
	return c, nil
}

// Invalidate drops every cached registration that overlaps buf. When it returns,
// those that are not in use have ended. One that is in use is never handed out
// again, and ends with its last Release. A peer's descriptor of a registration
// that has ended reaches no later one (except with AccessOnDemand on rxe, where
// only the key tells them apart).
//
// Watched memory that madvise has discarded is not cached again until it is
// unmapped, because Linux does not tell when the discarding is over. Calling
// Invalidate after madvise has returned tells the cache so.
func (c *Cache) Invalidate(buf []byte) {
	if len(buf) == 0 {
		return
	}
	s := spanOf(buf)
	c.mu.Lock()
	for _, e := range c.index.overlapping(s) {
		c.invalidate(e)
	}
	if c.notifier != nil {
		c.notifier.trust(s)
	}
	c.unlock()
	c.awaitEnding(s)
}

// awaitEnding waits for the registrations within s that other goroutines have
// dropped and are still deregistering. Until then a peer can use their keys.
func (c *Cache) awaitEnding(s span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var awaited []*entry
	for e := range c.ending {
		if e.overlaps(s) {
			awaited = append(awaited, e)
		}
	}
	for _, e := range awaited {
		for c.ending[e] {
			c.endedChanged.Wait()
		}
	}
}

// Stats returns the current figures.
func (c *Cache) Stats() Stats {
	c.mu.Lock()
	defer c.unlock()
	c.catchUp()
	return c.stats
}

// Close ends all registrations, and reports the first that could not be ended
// in the cache's life. While a region is acquired it fails with [ErrBusy] and
// leaves the cache usable. Closing twice is harmless.
func (c *Cache) Close() error {
	c.mu.Lock()
	if n := c.stats.InUse; n > 0 {
		c.mu.Unlock()
		return fmt.Errorf("mrcache: close cache: %w: release all %d first", ErrBusy, n)
	}
	c.closed = true
	for _, e := range c.index.overlapping(span{0, ^uintptr(0)}) {
		c.detach(e)
	}
	c.unlock()

	c.mu.Lock()
	for len(c.ending) > 0 {
		c.endedChanged.Wait()
	}
	err := c.endErr
	c.endErr = nil
	c.mu.Unlock()
	if c.notifier != nil {
		err = errors.Join(err, c.notifier.Close())
	}
	return err
}

// unpinPromptly lets go of unmapped pages even if the cache is not called again.
func (c *Cache) unpinPromptly() {
	for c.notifier.await(context.Background()) == nil {
		c.mu.Lock()
		c.takeEvents()
		c.unlock()
	}
}

// catchUp applies what the notifier has seen. Events are only ever taken under
// mu, so that none is in another goroutine's hands during a lookup.
func (c *Cache) catchUp() {
	if c.notifier != nil && c.notifier.Changes() != c.seenChanges {
		c.takeEvents()
	}
}

func (c *Cache) takeEvents() {
	c.seenChanges = c.notifier.Changes()
	for event, ok := c.notifier.Read(); ok; event, ok = c.notifier.Read() {
		if e := c.byCookie[event.Cookie]; e != nil {
			c.invalidate(e)
		}
	}
}

func (c *Cache) enter(e *entry) {
	e.users++
	c.stats.InUse++
}

func (c *Cache) leave(e *entry) {
	c.stats.InUse--
	if e.users--; e.users > 0 {
		return
	}
	if e.state == detached {
		c.doomed = append(c.doomed, e)
		return
	}
	c.clock++
	e.lastUsed = c.clock
	c.lru.add(e)
	c.trim()
}

// trim evicts until the limits hold or all that is left is in use.
func (c *Cache) trim() {
	for c.stats.Entries > c.config.MaxEntries || c.stats.Bytes > c.config.MaxBytes {
		if c.evict() == 0 {
			return
		}
	}
}

// evict drops the least recently used idle entry, and returns the bytes it pinned.
func (c *Cache) evict() int64 {
	e := c.lru.leastRecent()
	if e == nil {
		return 0
	}
	c.stats.Evictions++
	c.detach(e)
	return e.pinned()
}

func (c *Cache) invalidate(e *entry) {
	c.stats.Invalidations++
	c.detach(e)
}

// detach takes e, which is in the index, out of the cache.
func (c *Cache) detach(e *entry) {
	if e.state == cached {
		c.stats.Entries--
		c.stats.Bytes -= e.pinned()
	}
	e.state = detached
	c.index.remove(&e.node)
	c.lru.remove(e)
	delete(c.byCookie, e.cookie)
	if e.users == 0 {
		c.doomed = append(c.doomed, e)
	}
}

// unlock releases mu, and then ends the registrations that were dropped under it.
func (c *Cache) unlock() {
	if len(c.doomed) == 0 {
		c.mu.Unlock()
		return
	}
	doomed := c.doomed
	c.doomed = nil
	for _, e := range doomed {
		c.ending[e] = true
	}
	c.mu.Unlock()

	var failure error
	for _, e := range doomed {
		if e.watched {
			_ = c.notifier.Stop(e.cookie) // unknown if its event was what ended e
		}
		if e.Closer == nil {
			continue
		}
		if err := e.Close(); err != nil && failure == nil {
			failure = fmt.Errorf("mrcache: %w", err)
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range doomed {
		delete(c.ending, e)
	}
	c.ended++
	if c.endErr == nil {
		c.endErr = failure
	}
	c.endedChanged.Broadcast()
}
