package efa

import (
	"slices"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/pci"
)

// table numbers objects from zero and reuses the lowest free number first, which exposes a
// provider that confuses a dead object with its successor.
type table[T any] struct{ slots []*T }

func (t *table[T]) add(object *T, limit int) (index int, ok bool) {
	index = slices.Index(t.slots, nil)
	if index < 0 {
		if index = len(t.slots); index == limit {
			return 0, false
		}
		t.slots = append(t.slots, nil)
	}
	t.slots[index] = object
	return index, true
}

func (t *table[T]) get(index int) *T {
	if index >= len(t.slots) {
		return nil
	}
	return t.slots[index]
}

func (t *table[T]) remove(index int) bool {
	if t.get(index) == nil {
		return false
	}
	t.slots[index] = nil
	return true
}

// publish copies entry into a ring slot. The first word holds the phase bit that hands the slot
// to a polling guest, so it goes last and in one piece.
func publish(slot, entry []byte) { pci.Publish(slot, entry[:len(slot)], 0) }

// lapPhase is the phase bit of the count-th entry that the device writes to a ring.
func lapPhase(count, depth int) uint8 { return uint8(1 - count/depth%2) }

func powerOfTwo(n int) bool { return n > 0 && n&(n-1) == 0 }
