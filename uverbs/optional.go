package uverbs

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// An Optional is a value or its absence, for fields in which zero means
// something. The zero Optional is absent. In JSON it is its value, or null.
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

// MarshalJSON writes the value, or null if there is none.
func (o Optional[T]) MarshalJSON() ([]byte, error) {
	if !o.present {
		return []byte("null"), nil
	}
	return json.Marshal(&o.value)
}

// UnmarshalJSON reads a value, or null for none. It also takes {} for none,
// unless that is how a T is written, since stored configs may hold it.
func (o *Optional[T]) UnmarshalJSON(data []byte) error {
	var value T
	text := string(bytes.Join(bytes.Fields(data), nil))
	if text == "null" {
		*o = Optional[T]{}
		return nil
	}
	err := json.Unmarshal(data, &value)
	switch {
	case text == "{}" && (err != nil || !isEmptyObject(&value)):
		*o = Optional[T]{}
	case err != nil:
		return err
	default:
		*o = Set(value)
	}
	return nil
}

func isEmptyObject[T any](value *T) bool {
	data, err := json.Marshal(value)
	return err == nil && string(data) == "{}"
}
