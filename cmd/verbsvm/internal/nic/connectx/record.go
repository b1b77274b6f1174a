package connectx

import "encoding/binary"

var (
	be = binary.BigEndian
	le = binary.LittleEndian
)

const mask24 = 1<<24 - 1

// A record is a big-endian structure of the device's interface. Drivers often
// send less than a whole structure, so what lies beyond the end reads as zero
// and cannot be written.
type record []byte

// A field is a run of at most 64 bits, counted from the top bit of a record.
type field struct{ offset, width int }

// A part is the offset, in bits, of a structure or array within a record.
type part int

// fields gives values to several fields.
type fields map[field]uint64

func (r record) get64(f field) (value uint64) {
	for i := f.offset; i < f.offset+f.width; i++ {
		value <<= 1
		if i/8 < len(r) {
			value |= uint64(r[i/8] >> (7 - i%8) & 1)
		}
	}
	return value
}

func (r record) get(f field) uint32 { return uint32(r.get64(f)) }

func (r record) is(f field) bool { return r.get64(f) != 0 }

func (r record) put64(f field, value uint64) {
	for i := f.offset + f.width - 1; i >= f.offset; i, value = i-1, value>>1 {
		if i/8 < len(r) {
			r[i/8] = r[i/8]&^(0x80>>(i%8)) | byte(value&1)<<(7-i%8)
		}
	}
}

func (r record) put(f field, value uint32) { r.put64(f, uint64(value)) }

func (r record) set(all fields) {
	for f, value := range all {
		r.put64(f, value)
	}
}

// take copies fields from another record of the same layout.
func (r record) take(from record, all ...field) {
	for _, f := range all {
		r.put64(f, from.get64(f))
	}
}

// from returns the rest of the record, starting at a part.
func (r record) from(p part) record { return r[min(int(p)/8, len(r)):] }

// clone returns a copy of the first size bytes.
func (r record) clone(size int) record {
	c := make(record, size)
	copy(c, r)
	return c
}

// within places a field of a structure in the record that holds the structure.
func (f field) within(p part) field { return field{f.offset + int(p), f.width} }

func bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}
