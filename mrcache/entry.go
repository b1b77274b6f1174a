package mrcache

import (
	"container/heap"
	"io"

	"github.com/goverbs/goverbs/uverbs"
)

// registration is what the cache needs of an MR.
type registration struct {
	local uverbs.Local
	io.Closer
}

// entry is one registration. What a hit touches comes first.
type entry struct {
	node[*entry]
	lastUsed uint64
	users    int32
	lruIndex int32 // notInLRU, or where it is in the heap
	access   uverbs.Access
	state    entryState
	watched  bool

	registration
	lruKey uint64
	cookie Cookie
	_      [16]byte // to 128 bytes, which the allocator aligns with the CPU's cache lines
}

type entryState uint8

const (
	detached    entryState = iota // not in the index; ends with its last user
	registering                   // in the index only so that it can be invalidated
	cached
)

func (e *entry) pinned() int64 { return int64(e.pages().len()) }

// serves reports whether e, which covers s, may be handed out for it.
func (e *entry) serves(s span, access uverbs.Access) bool {
	if e.state != cached {
		return false
	}
	if access&remoteRights != 0 {
		return e.access == access && e.span == s
	}
	return e.access == access || e.access == access|uverbs.AccessLocalWrite
}

// lru orders entries by last use without being touched on a hit, which would
// cost cache misses. It is a heap on lruKey, a time no later than the entry's
// last use; keys catch up only when they come to the top.
type lru []*entry

const notInLRU = -1

// leastRecent returns the idle entry that was used longest ago, or nil. Entries
// in use that it meets leave the heap, to be added again on release.
func (l *lru) leastRecent() *entry {
	for len(*l) > 0 {
		switch e := (*l)[0]; {
		case e.users > 0:
			heap.Pop(l)
		case e.lruKey != e.lastUsed:
			e.lruKey = e.lastUsed
			heap.Fix(l, 0)
		default:
			return e
		}
	}
	return nil
}

func (l *lru) add(e *entry) {
	if e.lruIndex == notInLRU {
		e.lruKey = e.lastUsed
		heap.Push(l, e)
	}
}

func (l *lru) remove(e *entry) {
	if e.lruIndex != notInLRU {
		heap.Remove(l, int(e.lruIndex))
	}
}

func (l *lru) Len() int           { return len(*l) }
func (l *lru) Less(i, j int) bool { return (*l)[i].lruKey < (*l)[j].lruKey }

func (l *lru) Swap(i, j int) {
	h := *l
	h[i], h[j] = h[j], h[i]
	h[i].lruIndex, h[j].lruIndex = int32(i), int32(j)
}

func (l *lru) Push(x any) {
	e, _ := x.(*entry)
	e.lruIndex = int32(len(*l))
	*l = append(*l, e)
}

func (l *lru) Pop() any {
	last := len(*l) - 1
	e := (*l)[last]
	(*l)[last], *l = nil, (*l)[:last]
	e.lruIndex = notInLRU
	return e
}
