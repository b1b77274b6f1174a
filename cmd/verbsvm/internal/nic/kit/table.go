// Package kit holds the parts that every device model needs: tables of numbered objects,
// options, registers, rings, and guest memory behind page lists and keys.
package kit

import (
	"iter"
	"maps"
)

// Reuse says when a [Table] gives out the number of a destroyed object again.
type Reuse int

const (
	// ReuseLate goes through all other numbers first, so that a late doorbell strikes no newer object.
	ReuseLate Reuse = iota
	// ReuseLowest takes the lowest free number, which exposes a provider that confuses a dead
	// object with its successor.
	ReuseLowest
)

// A Table numbers the objects of one kind.
type Table[T any] struct {
	live         map[uint32]T
	first, count uint32
	reuse        Reuse
	next         uint32 // where the search for a free number starts, counted from first
	reached      uint32 // how many of the numbers have been given out at some time
}

// NewTable returns a table with count numbers, from first on.
func NewTable[T any](first, count uint32, reuse Reuse) *Table[T] {
	return &Table[T]{live: map[uint32]T{}, first: first, count: count, reuse: reuse}
}

// Add stores an object under a number of the device's choice, unless the table is full.
func (t *Table[T]) Add(object T) (number uint32, ok bool) {
	for len(t.live) < int(t.count) {
		number, t.next = t.first+t.next, (t.next+1)%t.count
		if !t.Has(number) {
			t.live[number] = object
			t.reached = max(t.reached, number-t.first+1)
			return number, true
		}
	}
	return 0, false
}

// Get returns the object with a number, or the zero value.
func (t *Table[T]) Get(number uint32) T { return t.live[number] }

// Has reports whether an object has the number.
func (t *Table[T]) Has(number uint32) bool {
	_, ok := t.live[number]
	return ok
}

// Existed reports whether [Table.Add] has ever given the number out.
func (t *Table[T]) Existed(number uint32) bool { return number-t.first < t.reached }

// Remove frees a number, and reports whether an object had it.
func (t *Table[T]) Remove(number uint32) bool {
	if !t.Has(number) {
		return false
	}
	delete(t.live, number)
	if t.reuse == ReuseLowest {
		t.next = 0
	}
	return true
}

// Len returns the number of objects.
func (t *Table[T]) Len() int { return len(t.live) }

// All yields the objects in no particular order. The loop may remove them.
func (t *Table[T]) All() iter.Seq[T] { return maps.Values(t.live) }

// Clear removes all objects.
func (t *Table[T]) Clear() {
	for number := range t.live {
		t.Remove(number)
	}
}
