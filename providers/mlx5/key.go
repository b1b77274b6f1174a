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

// A keyPool sees to it that no two live objects have the same key.
type keyPool struct {
	mu      sync.Mutex
	indexes key // how many were ever handed out
	free    []key
	claims  map[key]chan struct{}
}

// index returns an unused user index. The device runs out of QPs long before
// this runs out of 24 bits.
func (p *keyPool) index() key {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) > 0 {
		return pop(&p.free)
	}
	p.indexes++
	return p.indexes - 1
}

// claim takes a key that the device chose. The device may reuse a number while
// the completions of its last owner are still being polled away, and then claim
// waits for that to end.
func (p *keyPool) claim(k key) key {
	p.mu.Lock()
	defer p.mu.Unlock()
	for released := p.claims[k]; released != nil; released = p.claims[k] {
		p.mu.Unlock()
		<-released
		p.mu.Lock()
	}
	if p.claims == nil {
		p.claims = make(map[key]chan struct{})
	}
	p.claims[k] = make(chan struct{})
	return k
}

// put takes back what index or claim returned. It accepts noKey.
func (p *keyPool) put(k key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if released, claimed := p.claims[k]; claimed {
		delete(p.claims, k)
		close(released)
	} else if k != noKey {
		p.free = append(p.free, k)
	}
}

// userIndex returns k as a command wants it.
func (k key) userIndex() uint32 { return uint32(min(k, noIndex)) }
