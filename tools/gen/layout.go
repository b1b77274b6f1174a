package main

import (
	"debug/dwarf"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A goType is a Go type with its size, and its alignment on 64-bit targets.
type goType struct {
	name        string
	size, align int64
}

func bytesOf(size int64) goType { return goType{fmt.Sprintf("[%d]byte", size), size, 1} }

func integer(prefix string, size int64) goType {
	return goType{fmt.Sprintf("%s%d", prefix, size*8), size, size}
}

// A member is a C struct or union member at its offset in the enclosing Go struct.
type member struct {
	cName  string
	offset int64
	typ    goType
	// shift and width place a bit-field within its byte. The width of other members is zero.
	shift, width int64
}

// A record is the Go struct for a C struct or union.
type record struct {
	goType
	cName  string
	fields []member  // in order, never overlapping
	views  []member  // union members and bit-fields, reached through accessors
	nested []*record // its members' types that have no C tag
}

// A layouter turns C types into Go ones.
type layouter struct {
	listed map[string]string // Go names of every spec's records, by "struct tag" or "union tag"
}

func (l layouter) record(t *dwarf.StructType, goName, cName string) (*record, error) {
	r := &record{goType: goType{goName, t.ByteSize, 1}, cName: cName}
	return r, l.addMembers(r, t, 0, kind(t.Kind) == kindUnion)
}

// addMembers adds the members of t, which lies at base, flattening anonymous structs and unions.
// Of an anonymous union, the first member that fills it becomes a field and the others views.
func (l layouter) addMembers(r *record, t *dwarf.StructType, base int64, asViews bool) error {
	filler := slices.IndexFunc(t.Field, func(f *dwarf.StructField) bool {
		return f.BitSize == 0 && f.Type.Size() == t.ByteSize
	})
	for i, f := range t.Field {
		view := asViews || kind(t.Kind) == kindUnion && i != filler
		if err := l.addMember(r, f, base+f.ByteOffset, view); err != nil {
			return err
		}
	}
	return nil
}

func (l layouter) addMember(r *record, f *dwarf.StructField, offset int64, view bool) error {
	if f.BitSize != 0 {
		return r.addBitField(f, offset)
	}
	if f.Type.Size() <= 0 {
		return nil // a flexible array
	}
	if inner, ok := f.Type.(*dwarf.StructType); ok && f.Name == "" {
		return l.addMembers(r, inner, offset, view)
	}
	typ, err := l.goType(r, f.Name, f.Type)
	if err != nil {
		return fmt.Errorf("%s: %s: %w", r.cName, f.Name, err)
	}
	if offset%typ.align != 0 || r.size%typ.align != 0 {
		typ = bytesOf(typ.size) // packed more tightly than Go allows
	}
	r.align = max(r.align, typ.align)
	if m := (member{cName: f.Name, offset: offset, typ: typ}); view {
		r.views = append(r.views, m)
	} else {
		r.fields = append(r.fields, m)
	}
	return nil
}

func (r *record) addBitField(f *dwarf.StructField, base int64) error {
	shift := f.DataBitOffset % 8
	if shift+f.BitSize > 8 || isSigned(f.Type) {
		return fmt.Errorf("%s: bit-field %s must be unsigned and lie within one byte", r.cName, f.Name)
	}
	r.views = append(r.views, member{f.Name, base + f.DataBitOffset/8, integer("uint", 1), shift, f.BitSize})
	return nil
}

func isSigned(typ dwarf.Type) bool {
	switch t := typ.(type) {
	case *dwarf.TypedefType:
		return isSigned(t.Type)
	case *dwarf.IntType, *dwarf.CharType:
		return true
	default:
		return false
	}
}

func (l layouter) goType(parent *record, field string, typ dwarf.Type) (goType, error) {
	switch t := typ.(type) {
	case *dwarf.TypedefType:
		if strings.HasPrefix(t.Name, "__be") {
			return integer("BE", t.Size()), nil
		}
		return l.goType(parent, field, t.Type)
	case *dwarf.QualType:
		return l.goType(parent, field, t.Type)
	case *dwarf.UintType, *dwarf.UcharType, *dwarf.BoolType, *dwarf.EnumType, *dwarf.PtrType:
		return integer("uint", t.Size()), nil
	case *dwarf.IntType, *dwarf.CharType:
		return integer("int", t.Size()), nil
	case *dwarf.ArrayType:
		elem, err := l.goType(parent, field, t.Type)
		return goType{fmt.Sprintf("[%d]%s", t.Count, elem.name), t.Size(), elem.align}, err
	case *dwarf.StructType:
		return l.memberRecord(parent, field, t)
	default:
		return goType{}, fmt.Errorf("type %s has no Go equivalent", typ)
	}
}

func (l layouter) memberRecord(parent *record, field string, t *dwarf.StructType) (goType, error) {
	if t.StructName == "" {
		r, err := l.record(t, parent.name+camel(field), parent.cName+"."+field)
		parent.nested = append(parent.nested, r)
		return r.goType, err
	}
	name, ok := l.listed[recordKey(t)]
	if !ok {
		return goType{}, errors.New("add a line for " + recordKey(t) + " to a spec")
	}
	r, err := l.record(t, name, recordKey(t))
	return r.goType, err
}
