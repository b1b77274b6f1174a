package uverbs

import "fmt"

// An Optional is a value or its absence, for fields in which zero means
// something. The zero Optional is absent.
type Optional[T any] struct {
	value   T
	present bool
}

// Set returns an Optional that holds value.
func Set[T any](value T) Optional[T] { return Optional[T]{value, true} }

// Get returns the value and whether there is one.
func (o Optional[T]) Get() (T, bool) { return o.value, o.present }

// Or returns the value, or fallback if there is none.
func (o Optional[T]) Or(fallback T) T {
	if o.present {
		return o.value
	}
	return fallback
}

// String formats the value, or returns "absent".
func (o Optional[T]) String() string {
	if !o.present {
		return "absent"
	}
	return fmt.Sprintf("%+v", o.value)
}
