package queue

// A Directory finds what a CQ knows of a queue, by the number that its completions carry. The zero value is empty.
//
// It is a hash table whose hash is the number itself. Devices give numbers out in sequence, so the first slot that is
// tried is nearly always the one. A map takes several times as long, which shows when many QPs share a CQ.
type Directory[T any] struct {
	slots []slot[T] // a power of two, at most half of them in use
	used  int
}

type slot[T any] struct {
	tag   uint32 // the number plus one, or zero if the slot is free
	value T
}

// Find returns nil for an unknown number. The result lasts until the next Add or Remove.
func (d *Directory[T]) Find(number uint32) *T {
	for i := number; len(d.slots) > 0; i++ {
		s := &d.slots[i&uint32(len(d.slots)-1)]
		if s.tag == number+1 {
			return &s.value
		} else if s.tag == 0 {
			break
		}
	}
	return nil
}

// Add enters a number that is not yet known, and is below 2³²-1.
func (d *Directory[T]) Add(number uint32, value T) {
	if d.used++; 2*d.used > len(d.slots) {
		old := d.slots
		d.slots = make([]slot[T], PowerOfTwo(2*d.used))
		for _, s := range old {
			d.place(s)
		}
	}
	d.place(slot[T]{number + 1, value})
}

func (d *Directory[T]) place(s slot[T]) {
	if s.tag != 0 {
		d.slots[d.probe(s.tag-1)] = s
	}
}

// probe returns the slot that has the number, or else the free one at which the search for it ends.
func (d *Directory[T]) probe(number uint32) uint32 {
	mask := uint32(len(d.slots) - 1)
	i := number & mask
	for d.slots[i].tag != 0 && d.slots[i].tag != number+1 {
		i = (i + 1) & mask
	}
	return i
}

// Remove forgets a number, if it is known.
func (d *Directory[T]) Remove(number uint32) {
	if d.Find(number) == nil {
		return
	}
	d.used--
	// A gap would hide the entries that were pushed past it, so they move up.
	mask, gap := uint32(len(d.slots)-1), d.probe(number)
	for i := (gap + 1) & mask; d.slots[i].tag != 0; i = (i + 1) & mask {
		if home := d.slots[i].tag - 1; (i-home)&mask >= (i-gap)&mask {
			d.slots[gap], gap = d.slots[i], i
		}
	}
	d.slots[gap] = slot[T]{}
}
