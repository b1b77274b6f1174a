package main

import (
	"debug/dwarf"
	"fmt"
	"strconv"
)

// encodingUnsigned is DWARF's DW_ATE_unsigned.
const encodingUnsigned = 7

// A unit holds the types that the compiler described.
type unit struct {
	records map[string]*dwarf.StructType // by "struct tag" or "union tag"
	enums   map[string]enum              // by tag, and by the name of each member
}

type enum struct {
	*dwarf.EnumType
	unsigned bool
}

func readUnit(data *dwarf.Data) (*unit, error) {
	u := &unit{records: map[string]*dwarf.StructType{}, enums: map[string]enum{}}
	for reader := data.Reader(); ; {
		entry, err := reader.Next()
		if entry == nil || err != nil {
			return u, err
		}
		if entry.Tag != dwarf.TagStructType && entry.Tag != dwarf.TagUnionType &&
			entry.Tag != dwarf.TagEnumerationType {
			continue
		}
		typ, err := data.Type(entry.Offset)
		if err != nil {
			return nil, err
		}
		switch t := typ.(type) {
		case *dwarf.StructType:
			if !t.Incomplete {
				u.records[recordKey(t)] = t
			}
		case *dwarf.EnumType:
			encoding, _ := entry.Val(dwarf.AttrEncoding).(int64)
			e := enum{t, encoding == encodingUnsigned}
			u.enums[t.EnumName] = e
			for _, member := range t.Val {
				u.enums[member.Name] = e
			}
		}
	}
}

func recordKey(t *dwarf.StructType) string { return t.Kind + " " + t.StructName }

// literal writes a member's value in Go: small numbers in decimal, the rest in hexadecimal.
func (e enum) literal(member *dwarf.EnumValue) string {
	const firstHex = 256
	if member.Val >= firstHex || member.Val < 0 && e.unsigned {
		return fmt.Sprintf("%#x", uint64(member.Val))
	}
	return strconv.FormatInt(member.Val, 10)
}
