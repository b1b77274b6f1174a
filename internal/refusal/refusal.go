// Package refusal is the note that a listener puts in the private data of a rejection, to say why. Linux lets a
// program reject with only one reason, "consumer defined".
//
// Version 1 is the eight bytes "goverbs\x00", a byte with the version, and then the reason and the MTU, as 16 bits each
// in network byte order. A later version may add to the end.
package refusal

import (
	"bytes"
	"encoding/binary"

	"github.com/goverbs/goverbs/internal/ibta"
)

const (
	magic   = "goverbs\x00"
	version = 1
)

// A Note says why a request was rejected.
type Note struct {
	Reason ibta.RejectReason
	MTU    uint16 // with RejectInvalidMTU, the largest that the listener takes
}

// Marshal returns the private data.
func (n Note) Marshal() []byte {
	b := append([]byte(magic), version)
	b = binary.BigEndian.AppendUint16(b, uint16(n.Reason))
	return binary.BigEndian.AppendUint16(b, n.MTU)
}

// Parse reports false for the private data of any other program.
func Parse(data []byte) (Note, bool) {
	const size = 5
	b, ours := bytes.CutPrefix(data, []byte(magic))
	if !ours || len(b) < size || b[0] < version {
		return Note{}, false
	}
	return Note{ibta.RejectReason(binary.BigEndian.Uint16(b[1:])), binary.BigEndian.Uint16(b[3:])}, true
}
