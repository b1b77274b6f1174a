package uverbs

import (
	"bytes"
	"cmp"
	"slices"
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

// maxTextSize is far above the length of any text form.
const maxTextSize = 4096

// textFields reads a text form: "v1", then "name=value" fields, separated by
// commas. Case, the order of the fields, empty fields and white space around
// any part do not matter. Its first error is sticky.
type textFields struct {
	rest []textField // those not yet read
	err  error
}

type textField struct{ name, value string }

func newTextFields(text []byte) *textFields {
	const byteOrderMark = "\ufeff"
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte(byteOrderMark)))
	if len(text) > maxTextSize {
		return &textFields{err: faultf(ErrInvalid, "the text has %d bytes, and the limit is %d", len(text),
			maxTextSize)}
	}
	version, fields, _ := strings.Cut(string(text), ",")
	if !strings.EqualFold(strings.TrimSpace(version), "v1") {
		return &textFields{
			err: faultf(ErrInvalid, "the text starts with %.20q, and this release reads format version v1 and a comma",
				version),
		}
	}
	f := new(textFields)
	for field := range strings.SplitSeq(fields, ",") {
		name, value, ok := strings.Cut(field, "=")
		name = strings.ToLower(strings.TrimSpace(name))
		switch {
		case !ok && name == "":
		case !ok:
			f.fail("%.20q is not of the form name=value", field)
		case f.find(name) >= 0:
			f.fail("the field %.20s is given twice", name)
		default:
			f.rest = append(f.rest, textField{name, strings.TrimSpace(value)})
		}
	}
	return f
}

func (f *textFields) find(name string) int {
	return slices.IndexFunc(f.rest, func(field textField) bool { return field.name == name })
}

func (f *textFields) text(name string) string {
	i := f.find(name)
	if i < 0 {
		f.fail("the field %s is missing", name)
		return ""
	}
	value := f.rest[i].value
	f.rest = slices.Delete(f.rest, i, i+1)
	return value
}

func (f *textFields) number(name string, bits int) uint64 { return f.parse(name, f.text(name), bits) }

// parse reads a decimal number, or one with a prefix such as 0x. Leading zeros
// are padding, and do not make it octal.
func (f *textFields) parse(name, text string, bits int) uint64 {
	base := 0
	if strings.Trim(text, "0123456789") == "" {
		base = 10
	}
	n, err := strconv.ParseUint(text, base, bits)
	if err != nil {
		f.fail("the field %s cannot be %.50q; it is a number of %d bits, in decimal or after 0x", name, text, bits)
	}
	return n
}

func (f *textFields) refuse(name, text string) { f.fail("the field %s cannot be %.50q", name, text) }

func (f *textFields) fail(format string, args ...any) {
	f.err = cmp.Or(f.err, faultf(ErrInvalid, format, args...))
}

func (f *textFields) end() error {
	if len(f.rest) > 0 {
		f.fail("the field %.20q is unknown", f.rest[0].name)
	}
	return f.err
}
