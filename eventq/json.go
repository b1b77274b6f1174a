package eventq

import (
	"encoding/json"

	"github.com/goverbs/goverbs/internal/jsonerr"
)

type errorEntryJSON[T any] struct {
	Event  T
	Err    jsonerr.Text
	Source string
}

// MarshalJSON writes the fields, with Err as its text.
func (e ErrorEntry[T]) MarshalJSON() ([]byte, error) {
	return json.Marshal(errorEntryJSON[T]{e.Event, jsonerr.TextOf(e.Err), e.Source})
}

// UnmarshalJSON reads what MarshalJSON wrote. Err keeps its text, but not its kind.
func (e *ErrorEntry[T]) UnmarshalJSON(data []byte) error {
	form := errorEntryJSON[T]{e.Event, jsonerr.TextOf(e.Err), e.Source}
	err := json.Unmarshal(data, &form)
	*e = ErrorEntry[T]{form.Event, jsonerr.Error(form.Err), form.Source}
	return err
}
