package wqe

import (
	"unsafe"

	"github.com/goverbs/goverbs/mmio"
)

// A BlueFlame is a doorbell register that is write-combining and takes a whole
// WQE, which saves the device a read from host memory. Successive doorbells must
// go to its two halves in turn.
type BlueFlame struct {
	base       unsafe.Pointer
	turn, half uintptr
}

// BlueFlameAt returns the register that fills memory.
func BlueFlameAt(memory []byte) BlueFlame {
	return BlueFlame{base: unsafe.Pointer(unsafe.SliceData(memory)), half: uintptr(len(memory) / 2)}
}

// Next returns the half whose turn it is.
func (b *BlueFlame) Next() *mmio.Block {
	turn := b.turn
	b.turn = turn ^ b.half
	return (*mmio.Block)(unsafe.Add(b.base, turn))
}
