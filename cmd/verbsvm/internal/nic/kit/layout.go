package kit

import "encoding/binary"

// Registers remembers the 32-bit words that the driver has stored, by their offset in a BAR.
type Registers map[uint64]uint32

// Address returns the 64-bit value whose low half is at offset, and whose high half follows it.
func (r Registers) Address(offset uint64) uint64 { return uint64(r[offset+4])<<32 | uint64(r[offset]) }

// Decode reads the start of b into a struct that spells out a little-endian layout.
// It panics if the struct is longer than b, which is a mistake in the model.
func Decode[T any](b []byte) (value T) {
	if _, err := binary.Decode(b, binary.LittleEndian, &value); err != nil {
		panic(err)
	}
	return value
}

// Encode is the reverse of [Decode]. It panics if T has no fixed size.
func Encode[T any](value T) []byte {
	b, err := binary.Append(nil, binary.LittleEndian, value)
	if err != nil {
		panic(err)
	}
	return b
}

// Phase returns the phase or valid bit of a ring's entry number count. It is 1 on the first lap,
// so that a ring of zeros is empty.
func Phase(count, depth int) uint8 { return uint8(1 - count/depth%2) }

// PowerOfTwo reports whether n is one.
func PowerOfTwo(n int) bool { return n > 0 && n&(n-1) == 0 }

// RoundUp returns the least multiple of unit that is not below n.
func RoundUp(n, unit uint64) uint64 { return (n + unit - 1) / unit * unit }

// Checksum is the Internet checksum. Only the last part may have an odd length.
func Checksum(parts ...[]byte) uint16 {
	var sum uint64
	for _, b := range parts {
		for i, x := range b {
			sum += uint64(x) << (8 - i%2*8)
		}
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
