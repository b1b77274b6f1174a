package mlx5

import "sync"

// numberMask covers the numbers of QPs and SRQs, user indexes, and the part of a
// CQ's consumer count that the device sees.
const numberMask = 1<<24 - 1

// noIndex is the user index of an object that has none.
const noIndex = numberMask

// A key leads from a completion to its queue. In version 1 of the entries it is
// the user index that we gave the QP or XRC SRQ. In version 0 it is the QP's
// number, or srqKey of the SRQ's.
type key uint32

// noKey matches no completion.
const noKey = ^key(0)

func srqKey(number uint32) key { return key(number) | (numberMask + 1) }

// userIndex returns k as a command wants it.
func (k key) userIndex() uint32 { return uint32(min(k, noIndex)) }

// An indexPool hands out user indexes.
type indexPool struct {
	mu   sync.Mutex
	made key
	free []key
}

// getIndex returns an unused user index, or noKey if the device has no use for
// one. The device runs out of QPs long before this runs out of 24 bits.
func (d *device) getIndex() key {
	if !d.indexed() {
		return noKey
	}
	p := &d.indexes
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) > 0 {
		return pop(&p.free)
	}
	p.made++
	return p.made - 1
}

// putIndex takes back the key of an object that has gone.
func (d *device) putIndex(k key) {
	if !d.indexed() || k == noKey {
		return
	}
	p := &d.indexes
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, k)
}
