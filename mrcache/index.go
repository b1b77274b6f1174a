package mrcache

import "math/bits"

// index finds spans, which may overlap, by address.
//
// Spans are classed by length: class k holds those of at most 2^k bytes, hashed
// by the 2^k-byte block that they start in. A span of that class can contain an
// address only if it starts in the address's block or the one before, so a
// lookup costs two probes for each class in use, however many spans there are.
type index[T any] struct {
	classes [bits.UintSize]class[T]
	inUse   uint // bit k is set if class k has members
}

// class is a chained hash table. A hit in a large cache is as slow as the
// memory it touches, and this touches less than a map would.
type class[T any] struct {
	chains  []*node[T] // a power of two of them
	members int
}

// node is embedded in what an index holds.
type node[T any] struct {
	span
	next  *node[T]
	owner T
}

func classOf(s span) int { return bits.Len(uint(s.len() - 1)) }

func (c *class[T]) chain(block uintptr) **node[T] {
	const goldenRatio = 0x9e3779b97f4a7c15
	i, _ := bits.Mul64(uint64(block)*goldenRatio, uint64(len(c.chains)))
	return &c.chains[i]
}

func (c *class[T]) link(n *node[T], k int) {
	head := c.chain(n.start >> k)
	n.next, *head = *head, n
}

// resize keeps the table between an eighth full and full.
func (c *class[T]) resize(k int) {
	if c.members <= len(c.chains) && c.members >= len(c.chains)/8 {
		return
	}
	old := c.chains
	c.chains = make([]*node[T], 1<<bits.Len(uint(c.members)))
	for _, n := range old {
		for n != nil {
			next := n.next
			c.link(n, k)
			n = next
		}
	}
}

func (x *index[T]) insert(n *node[T]) {
	k := classOf(n.span)
	c := &x.classes[k]
	c.members++
	c.resize(k)
	c.link(n, k)
	x.inUse |= 1 << k
}

// remove takes out n, which must be a member.
func (x *index[T]) remove(n *node[T]) {
	k := classOf(n.span)
	c := &x.classes[k]
	at := c.chain(n.start >> k)
	for *at != n {
		at = &(*at).next
	}
	*at, n.next = n.next, nil
	if c.members--; c.members > 0 {
		c.resize(k)
		return
	}
	c.chains = nil
	x.inUse &^= 1 << k
}

// covering returns a member that covers s and that accept likes, trying short
// classes first. It returns the zero T if there is none.
func (x *index[T]) covering(s span, accept func(T) bool) (none T) {
	for left := x.inUse &^ (1<<classOf(s) - 1); left != 0; left &= left - 1 {
		k := bits.TrailingZeros(left)
		for back := range uintptr(2) {
			block := s.start>>k - back
			for n := *x.classes[k].chain(block); n != nil; n = n.next {
				if n.start>>k == block && n.covers(s) && accept(n.owner) {
					return n.owner
				}
			}
		}
	}
	return none
}

// overlapping returns the members that overlap s, in no order.
func (x *index[T]) overlapping(s span) []T {
	var found []T
	for left := x.inUse; left != 0; left &= left - 1 {
		k := bits.TrailingZeros(left)
		c := &x.classes[k]
		collect := func(n *node[T], first, last uintptr) {
			for ; n != nil; n = n.next {
				if block := n.start >> k; first <= block && block <= last && n.overlaps(s) {
					found = append(found, n.owner)
				}
			}
		}
		first, last := max(s.start>>k, 1)-1, (s.end-1)>>k
		if last-first >= uintptr(len(c.chains)) {
			for _, n := range c.chains {
				collect(n, first, last)
			}
			continue
		}
		for block := first; block <= last; block++ {
			collect(*c.chain(block), block, block)
		}
	}
	return found
}
