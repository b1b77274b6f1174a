package mmio_test

import (
	"fmt"

	"github.com/goverbs/goverbs/mmio"
)

// A descriptor of two blocks starts in the ring's last slot. A driver would map the register from
// its device.
func ExampleRingCopy() {
	var (
		ring   [4]mmio.Block
		record uint32
		reg    [2]mmio.Block
	)
	ring[3][0], ring[0][0] = 10, 11
	mmio.RingCopy(&record, 5, &reg[0], ring[:], 3, 2)
	fmt.Println(record, reg[0][0], reg[1][0])
	// Output: 5 10 11
}

// A consumer checks that the device has filled an entry, reads it, and gives the slot back.
func ExampleRead32() {
	entry := struct{ length, valid uint32 }{length: 512, valid: 1}
	var consumed uint32
	if mmio.Read32(&entry.valid) != 0 {
		fmt.Println(entry.length)
		mmio.Publish(&consumed, 1)
	}
	// Output: 512
}
