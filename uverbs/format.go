package uverbs

import (
	"cmp"
	"strconv"
	"strings"
)

// checkFormat checks the version byte and the length of a binary form.
func checkFormat(b []byte, version byte, size int) error {
	switch {
	case len(b) > 0 && b[0] != version:
		return faultf(ErrInvalid, "the data has format version %d, and this release reads version %d", b[0], version)
	case len(b) != size:
		return faultf(ErrInvalid, "the data has %d bytes, and must have %d", len(b), size)
	}
	return nil
}

// textFields reads a text form: "v1", then "name=value" fields in a fixed
// order, separated by commas. Its first error is sticky.
type textFields struct {
	rest []string
	err  error
}

func newTextFields(text []byte) *textFields {
	parts := strings.Split(strings.TrimSpace(string(text)), ",")
	f := &textFields{rest: parts[1:]}
	if parts[0] != "v1" {
		f.err = faultf(ErrInvalid, "the text starts with %.20q, and this release reads format version v1", parts[0])
	}
	return f
}

func (f *textFields) text(name string) string {
	if len(f.rest) > 0 {
		if value, ok := strings.CutPrefix(f.rest[0], name+"="); ok {
			f.rest = f.rest[1:]
			return value
		}
	}
	f.err = cmp.Or(f.err, faultf(ErrInvalid, "the field %s is missing", name))
	return ""
}

func (f *textFields) number(name string, bits int) uint64 { return f.parse(name, f.text(name), bits) }

func (f *textFields) parse(name, text string, bits int) uint64 {
	n, err := strconv.ParseUint(text, 0, bits)
	if err != nil {
		f.refuse(name, text)
	}
	return n
}

func (f *textFields) refuse(name, text string) {
	f.err = cmp.Or(f.err, faultf(ErrInvalid, "the field %s cannot be %.50q", name, text))
}

func (f *textFields) end() error {
	if f.err == nil && len(f.rest) > 0 {
		return faultf(ErrInvalid, "%.20q follows the last field", f.rest[0])
	}
	return f.err
}
