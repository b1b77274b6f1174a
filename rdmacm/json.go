package rdmacm

import (
	"encoding/json"

	"github.com/goverbs/goverbs/internal/jsonerr"
)

type eventJSON struct {
	Route Route `json:",omitzero"`
	Err   jsonerr.Text
}

// MarshalJSON writes the Route of the connection, and Err as its text.
func (e Event) MarshalJSON() ([]byte, error) {
	form := eventJSON{Err: jsonerr.TextOf(e.Err)}
	if e.Conn != nil {
		form.Route = e.Conn.Route()
	}
	return json.Marshal(form)
}

// UnmarshalJSON reads Err, which keeps its text but not its kind. Conn is left as it is.
func (e *Event) UnmarshalJSON(data []byte) error {
	form := eventJSON{Err: jsonerr.TextOf(e.Err)}
	err := json.Unmarshal(data, &form)
	e.Err = jsonerr.Error(form.Err)
	return err
}
